cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.1.0 LANGUAGES CXX)

option(LOCKSTEP_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(LOCKSTEP_USE_ONEDNN "Use oneDNN's matrix product if it is found" ON)
option(LOCKSTEP_USE_CUDA "Build for GPUs too if the CUDA Toolkit is found" ON)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/targets.cmake)

add_subdirectory(comm)
add_subdirectory(tensor)
add_subdirectory(nn)
add_subdirectory(trainers)

add_library(lockstep INTERFACE)
add_library(lockstep::lockstep ALIAS lockstep)
target_link_libraries(lockstep INTERFACE lockstep::trainers)

find_package(GTest CONFIG QUIET)
if(TARGET GTest::gtest)
  add_subdirectory(testing EXCLUDE_FROM_ALL)
endif()

if(LOCKSTEP_BUILD_TESTS)
  find_package(rapidcheck CONFIG QUIET)
  if(TARGET GTest::gmock AND TARGET rapidcheck)
    enable_testing()
    add_subdirectory(tests)
  else()
    message(STATUS "Lockstep: no tests, which need libgmock-dev and librapidcheck-dev")
  endif()
endif()

add_subdirectory(bench)
