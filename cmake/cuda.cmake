# The CUDA Toolkit, and NCCL's header, if they are there. Sets LOCKSTEP_HAS_CUDA and
# LOCKSTEP_HAS_NCCL. Only the runtime is linked: cuBLAS and NCCL are loaded on first use.

set(LOCKSTEP_HAS_CUDA OFF)
set(LOCKSTEP_HAS_NCCL OFF)
if(NOT LOCKSTEP_USE_CUDA)
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "Lockstep: no CUDA Toolkit of version 12 or later, so this build is for CPUs")
  return()
endif()

# check_language looks only on the path and in this variable.
if(NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "Lockstep: nvcc does not work with this C++ compiler, so this build is for CPUs")
  return()
endif()
enable_language(CUDA)
set(LOCKSTEP_HAS_CUDA ON)

# Machine code for each generation. The last also as PTX, which the driver of a later one compiles.
set(LOCKSTEP_CUDA_ARCHITECTURES "" CACHE STRING "As CUDA_ARCHITECTURES; empty for sm_75 to sm_120")
set(lockstep_architectures ${LOCKSTEP_CUDA_ARCHITECTURES})
if(NOT lockstep_architectures)
  set(lockstep_architectures 75-real 80-real 86-real 89-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND lockstep_architectures 100-real 120)
  endif()
endif()

set_property(GLOBAL PROPERTY LOCKSTEP_ARCHITECTURES ${lockstep_architectures})

add_library(lockstep_cudart INTERFACE IMPORTED)
target_link_libraries(lockstep_cudart INTERFACE CUDA::cudart_static)
add_library(lockstep_cuda_headers INTERFACE IMPORTED)
target_include_directories(lockstep_cuda_headers INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

find_path(LOCKSTEP_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT
          PATH_SUFFIXES include)
if(LOCKSTEP_NCCL_INCLUDE_DIR)
  set(LOCKSTEP_HAS_NCCL ON)
  target_include_directories(lockstep_cuda_headers INTERFACE ${LOCKSTEP_NCCL_INCLUDE_DIR})
else()
  message(STATUS "Lockstep: no nccl.h (libnccl-dev, or set NCCL_ROOT), so no nccl backend")
endif()

target_compile_definitions(lockstep_cuda_headers INTERFACE
  LOCKSTEP_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}"
  LOCKSTEP_NCCL_LIBRARY_DIR="${LOCKSTEP_NCCL_INCLUDE_DIR}/../lib")
