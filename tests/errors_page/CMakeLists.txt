# Reports name the program and its source file, and the manual calls those demo and main.cc.
add_executable(errors_page_demo main.cc)
lockstep_configure(errors_page_demo)
target_compile_options(errors_page_demo PRIVATE -O0)
target_link_libraries(errors_page_demo PRIVATE lockstep::comm)
set_target_properties(errors_page_demo PROPERTIES OUTPUT_NAME demo)

lockstep_test(reports_test SOURCES reports_test.cc PROGRAMS errors_page_demo trainer)
# A test finds the other programs from its own place in the build.
set_target_properties(reports_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
if(LOCKSTEP_HAS_NCCL)
  add_dependencies(reports_test stand_in_trainer)
endif()
