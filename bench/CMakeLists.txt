lockstep_program(fault-bench faults.cc)
target_link_libraries(fault-bench_objects PRIVATE test_support)
