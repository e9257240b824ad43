# How the project's own targets are made. Nothing here changes a global flag.

function(lockstep_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Internal headers are included by their path from the root, as "comm/errors.h".
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE lockstep_fmt)

  set(warnings
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wnon-virtual-dtor
    -Wno-sign-conversion             # Ranks are ints, and index vectors everywhere.
    -Wno-missing-field-initializers  # Designated initialisers leave defaults out on purpose.
    $<$<BOOL:${LOCKSTEP_WARNINGS_AS_ERRORS}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # GCC 12 sees an overlap in "literal" + std::string (its bug 105329).
    list(APPEND warnings -Wno-restrict)
  endif()
  set(fatal $<$<BOOL:${LOCKSTEP_WARNINGS_AS_ERRORS}>:--Werror=all-warnings>)
  target_compile_options(${target}
    PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>" "$<$<COMPILE_LANGUAGE:CUDA>:${fatal}>")
  lockstep_formulas(${target})
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
endfunction()

# lockstep::<name>, whose public headers are in the calling folder's include/.
function(lockstep_library name)
  add_library(lockstep_${name} STATIC ${ARGN})
  add_library(lockstep::${name} ALIAS lockstep_${name})
  target_include_directories(lockstep_${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  # A project that chose no build type would otherwise train at a sixth of the speed.
  target_compile_options(lockstep_${name} PRIVATE $<$<CONFIG:>:-O3>)
  set_target_properties(lockstep_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON EXPORT_NAME ${name})
  lockstep_configure(lockstep_${name})
endfunction()

# Adds such sources to lockstep::<name>, and lists them for the tests.
function(lockstep_formula_sources name)
  lockstep_formulas(lockstep_${name} ${ARGN})
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  set_property(GLOBAL APPEND PROPERTY LOCKSTEP_FORMULA_SOURCES ${ARGN})
endfunction()

# A program in build/bin. Its code is the target <name>_objects, which tests can link another way.
function(lockstep_program name)
  add_library(${name}_objects OBJECT ${ARGN})
  lockstep_configure(${name}_objects)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_objects)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()
