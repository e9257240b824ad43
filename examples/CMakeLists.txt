# Each numbered file is a lesson, in build/examples. docs/course.md walks through them.
file(GLOB lessons CONFIGURE_DEPENDS [0-9]*.cc)
add_custom_target(lessons)
foreach(source ${lessons})
  cmake_path(GET source STEM lesson)
  lockstep_program(${lesson} ${source})
  target_link_libraries(${lesson}_objects PRIVATE lockstep::lockstep)
  set_target_properties(${lesson} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  add_dependencies(lessons ${lesson})
  set_property(GLOBAL APPEND PROPERTY LOCKSTEP_LESSONS ${lesson})
endforeach()

add_subdirectory(libtorch)
