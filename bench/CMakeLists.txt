lockstep_program(fault-bench faults.cc)
target_link_libraries(fault-bench PRIVATE test_support)
