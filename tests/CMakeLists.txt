include(GoogleTest)

add_library(test_support STATIC support/by_hand.cc support/expect.cc support/two_hosts.cc)
lockstep_configure(test_support)
target_link_libraries(test_support PUBLIC lockstep::testing GTest::gmock)

# A program in build/tests. Tests spend their time compiling and waiting, not computing.
function(lockstep_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  lockstep_configure(${name})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
endfunction()

# A suite. Its sources compile, and are linted, as one unit, so GoogleTest's headers are read once.
# For each of PROGRAMS it gets a macro with the path: lockstep-run gives LOCKSTEP_RUN_PATH.
function(lockstep_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PREFIX" "SOURCES;LIBRARIES;PROGRAMS")
  lockstep_test_program(${name} SOURCES ${arg_SOURCES}
                        LIBRARIES test_support GTest::gtest_main ${arg_LIBRARIES})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  foreach(program ${arg_PROGRAMS})
    string(MAKE_C_IDENTIFIER ${program} macro)
    string(TOUPPER ${macro} macro)
    target_compile_definitions(${name} PRIVATE ${macro}_PATH="$<TARGET_FILE:${program}>")
    add_dependencies(${name} ${program})
  endforeach()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       TEST_PREFIX "${arg_PREFIX}" PROPERTIES TIMEOUT 300)
endfunction()

lockstep_test_program(sample_program SOURCES comm/sample_program.cc LIBRARIES lockstep::comm)
lockstep_test(comm_test
  SOURCES
    comm/arguments_test.cc
    comm/buffer_test.cc
    comm/conformance_test.cc
    comm/coordinator_test.cc
    comm/faults_test.cc
    comm/launcher_test.cc
    comm/model.cc
    comm/safety_test.cc
    comm/store_test.cc
    comm/use_cases_test.cc
  PROGRAMS lockstep-run sample_program)

add_library(mock_resolver MODULE cluster/mock_resolver.cc)
lockstep_configure(mock_resolver)
target_link_libraries(mock_resolver PRIVATE ${CMAKE_DL_LIBS})
lockstep_test(cluster_test
  SOURCES
    cluster/by_hand_test.cc
    cluster/launchers_test.cc
    cluster/placement_test.cc
    cluster/two_hosts_test.cc
  PROGRAMS mock_resolver sample_program trainer)
target_compile_definitions(cluster_test
  PRIVATE ONE_NODE_SLURM_PATH="${CMAKE_CURRENT_SOURCE_DIR}/cluster/one_node_slurm.sh")

lockstep_test_program(sample_tests
  SOURCES testing/sample_tests.cc
  LIBRARIES lockstep::testing GTest::gtest_main)
lockstep_test(testing_test SOURCES testing/ranks_test.cc PROGRAMS sample_tests)

lockstep_test(tensor_test
  SOURCES
    tensor/elementwise_test.cc
    tensor/matmul_test.cc
    tensor/random_test.cc
    tensor/reductions_test.cc
    tensor/tensor_test.cc
  LIBRARIES lockstep::tensor rapidcheck)

# The product for machines without oneDNN. Linked first, it takes the place of the library's.
if(TARGET lockstep_onednn)
  add_library(gemm_eigen OBJECT ../tensor/gemm_eigen.cc)
  lockstep_configure(gemm_eigen)
  target_link_libraries(gemm_eigen PRIVATE lockstep_eigen)
  lockstep_test(gemm_eigen_test
    SOURCES tensor/matmul_test.cc
    LIBRARIES gemm_eigen lockstep::tensor rapidcheck
    PREFIX Eigen.)
endif()

lockstep_test(nn_test
  SOURCES
    nn/gradients_test.cc
    nn/layers_test.cc
    nn/model_test.cc
    nn/optimizer_test.cc
  LIBRARIES lockstep::nn)

lockstep_test(trainers_test
  SOURCES
    trainers/gradient_sync_test.cc
    trainers/idx_test.cc
    trainers/program_test.cc
    trainers/trainer_test.cc
  LIBRARIES lockstep::lockstep lockstep_json lockstep_zlib rapidcheck
  PROGRAMS lockstep-run trainer)
