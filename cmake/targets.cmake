# How the project's own targets are made. Nothing here changes a global flag.

function(lockstep_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Internal headers are included by their path from the root, as "base/errors.h".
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
  add_library(lockstep_${name} STATIC)
  add_library(lockstep::${name} ALIAS lockstep_${name})
  target_include_directories(lockstep_${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  # A project that chose no build type would otherwise train at a sixth of the speed.
  target_compile_options(lockstep_${name} PRIVATE $<$<CONFIG:>:-O3>)
  set_target_properties(lockstep_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON EXPORT_NAME ${name})
  lockstep_configure(lockstep_${name})
endfunction()

# Sets `result` to one generated file that includes these sources. Most of a file's time in the
# compiler goes to headers and templates, and a unit pays for those once. CMake's own unity builds
# leave out CUDA.
function(lockstep_join result name)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  if(NOT LOCKSTEP_UNITY_BUILD)
    set(${result} ${ARGN} PARENT_SCOPE)
    return()
  endif()
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"  // NOLINT(bugprone-suspicious-include)\n")
  string(JOIN "" text ${ARGN})
  # By this name, clang's analyzer knows to look into the included sources.
  set(${result} ${CMAKE_CURRENT_BINARY_DIR}/UnifiedSource-${name}.cc PARENT_SCOPE)
  file(CONFIGURE OUTPUT UnifiedSource-${name}.cc CONTENT "${text}")
endfunction()

# Adds sources that compile as one unit, so even their private names must differ. With -O1 or -O2
# before them, a release build optimises no further: -O3 takes twice as long, and only loops gain.
function(lockstep_unit target name)
  set(level ${ARGN})
  list(FILTER level INCLUDE REGEX "^-O")
  list(FILTER ARGN EXCLUDE REGEX "^-O")
  lockstep_join(unit ${name} ${ARGN})
  target_sources(${target} PRIVATE ${unit})
  set_source_files_properties(${unit} PROPERTIES
    COMPILE_OPTIONS "$<$<OR:$<CONFIG:Release>,$<CONFIG:>>:${level}>")
endfunction()

# The same for the sources of lockstep::<name> whose formulas may run on a GPU. The tests get a list.
function(lockstep_formula_unit name)
  lockstep_join(unit ${name}-formulas ${ARGN})
  lockstep_formulas(lockstep_${name} ${unit})
  set_property(GLOBAL APPEND PROPERTY LOCKSTEP_FORMULA_SOURCES ${unit})
endfunction()

# A program in build/bin. Its code is the target <name>_objects, which tests can link another way.
function(lockstep_program name)
  add_library(${name}_objects OBJECT)
  lockstep_unit(${name}_objects ${name} ${ARGN})
  lockstep_configure(${name}_objects)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_objects)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()
