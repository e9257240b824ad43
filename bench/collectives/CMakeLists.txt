lockstep_program(lockstep-bench cases.cc main.cc)
target_link_libraries(lockstep-bench_objects PRIVATE lockstep::tensor lockstep_cxxopts)
target_compile_definitions(lockstep-bench_objects PRIVATE CXXOPTS_NO_REGEX)
