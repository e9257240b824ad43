include(GoogleTest)

# The model of the collectives computes a great deal, so it is here, where code is optimised.
add_library(test_support STATIC
  backends/model.cc support/by_hand.cc support/expect.cc support/two_hosts.cc)
lockstep_configure(test_support)
target_link_libraries(test_support PUBLIC lockstep::testing GTest::gmock)
target_compile_definitions(test_support PUBLIC LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# The objects of a suite. Its sources compile, and are linted, as one unit, so GoogleTest's headers
# are read once. Tests spend their time compiling and waiting, not computing.
function(lockstep_suite name)
  add_library(${name} OBJECT ${ARGN})
  lockstep_configure(${name})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PUBLIC test_support)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()

# Gives ctest a program's tests. They see no GPU, unless GPUS lists some or is ALL.
function(lockstep_discover program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PREFIX;LABEL;GPUS" "")
  set(properties TIMEOUT 300)
  if(arg_LABEL)
    list(APPEND properties LABELS ${arg_LABEL})
  endif()
  if(NOT arg_GPUS STREQUAL "ALL")
    list(APPEND properties ENVIRONMENT CUDA_VISIBLE_DEVICES=${arg_GPUS})
  endif()
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       TEST_PREFIX "${arg_PREFIX}" PROPERTIES ${properties})
endfunction()

# A program of tests in build/tests, which run the PROGRAMS.
function(lockstep_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PREFIX" "SOURCES;LIBRARIES;PROGRAMS")
  lockstep_suite(${name}_objects ${arg_SOURCES})
  target_link_libraries(${name}_objects PRIVATE ${arg_LIBRARIES})
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_objects ${arg_LIBRARIES} GTest::gtest_main)
  if(arg_PROGRAMS)
    add_dependencies(${name} ${arg_PROGRAMS})
  endif()
  lockstep_discover(${name} PREFIX "${arg_PREFIX}")
endfunction()

# A library for programs to load, which need not have a sanitizer's runtime to offer it.
function(lockstep_module name)
  add_library(${name} MODULE ${ARGN})
  lockstep_configure(${name})
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all)
endfunction()

add_library(sample_program_objects OBJECT comm/sample_program.cc)
lockstep_configure(sample_program_objects)
target_link_libraries(sample_program_objects PRIVATE lockstep::comm)
add_executable(sample_program)
target_link_libraries(sample_program PRIVATE sample_program_objects)

# What every backend must pass. The program that links these says which backends they try.
lockstep_suite(backend_suites
  backends/conformance_test.cc
  backends/deaths_test.cc
  backends/independent_test.cc
  backends/mistakes_test.cc
  backends/random_program.cc
  backends/use_cases_test.cc)

lockstep_module(other_gloo comm/other_gloo.cc)
target_include_directories(other_gloo SYSTEM PRIVATE ${LOCKSTEP_gloo_INCLUDE_DIR})
lockstep_test(comm_test
  SOURCES
    backends/large_calls_test.cc
    comm/arguments_test.cc
    comm/backends_test.cc
    comm/buffer_test.cc
    comm/coordinator_test.cc
    comm/delay_watch_test.cc
    comm/diagnosis_test.cc
    comm/launcher_test.cc
    comm/safety_test.cc
    comm/shm_test.cc
    comm/store_test.cc
    comm/streams_test.cc
    comm/stress_test.cc
  LIBRARIES backend_suites
  PROGRAMS lockstep-run other_gloo sample_program trainer)

lockstep_test(two_levels_test
  SOURCES backends/large_calls_test.cc comm/two_levels_test.cc
  LIBRARIES backend_suites
  PROGRAMS lockstep-run sample_program trainer)

lockstep_module(mock_resolver cluster/mock_resolver.cc)
target_link_libraries(mock_resolver PRIVATE ${CMAKE_DL_LIBS})
lockstep_module(mock_stranger cluster/mock_stranger.cc)
lockstep_test(cluster_test
  SOURCES
    cluster/by_hand_test.cc
    cluster/launchers_test.cc
    cluster/placement_test.cc
    cluster/regroup_test.cc
    cluster/regroup_training_test.cc
    cluster/secret_test.cc
    cluster/signals_test.cc
    cluster/trials_test.cc
    cluster/two_hosts_test.cc
  LIBRARIES lockstep::lockstep
  PROGRAMS lockstep-run mock_resolver mock_stranger sample_program trainer)
target_compile_definitions(cluster_test_objects
  PRIVATE CLUSTER_PATH="${CMAKE_CURRENT_SOURCE_DIR}/launchers/cluster.sh")

foreach(scenario
    srun_on_one_node_and_two sbatch_plain sbatch_loses_rank_zero sbatch_warns_and_requeues
    open_mpi_by_ssh mpi_in_sbatch mpich_with_a_wrapper_that_forks
    torchrun_tells_node_zero_localhost torchrun_as_nodes_come_and_go)
  add_test(NAME Launchers.${scenario}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/launchers/scenarios.sh ${PROJECT_BINARY_DIR} ${scenario})
  set_tests_properties(Launchers.${scenario} PROPERTIES
    LABELS launchers SKIP_RETURN_CODE 77 TIMEOUT 400 ENVIRONMENT CUDA_VISIBLE_DEVICES=)
endforeach()

lockstep_suite(sample_tests_objects testing/sample_tests.cc)
add_executable(sample_tests)
target_link_libraries(sample_tests PRIVATE sample_tests_objects GTest::gtest_main)
lockstep_test(testing_test
  SOURCES testing/call_log_test.cc testing/faults_test.cc testing/ranks_test.cc testing/sync_test.cc
  LIBRARIES lockstep::lockstep
  PROGRAMS sample_tests)

lockstep_test(tensor_test
  SOURCES
    tensor/eigen_test.cc
    tensor/elementwise_test.cc
    tensor/kernels_test.cc
    tensor/math_test.cc
    tensor/matmul_test.cc
    tensor/random_test.cc
    tensor/reductions_test.cc
    tensor/tensor_test.cc
  LIBRARIES lockstep::tensor lockstep_eigen rapidcheck)

lockstep_test(nn_test
  SOURCES
    nn/gradients_test.cc
    nn/images_and_sequences_test.cc
    nn/layers_test.cc
    nn/model_test.cc
    nn/optimizer_test.cc
    nn/parallel_test.cc
    nn/user_layer_test.cc
    nn/values_test.cc
  LIBRARIES lockstep::nn)

lockstep_test(trainers_test
  SOURCES
    trainers/gradient_sync_test.cc
    trainers/idx_test.cc
    trainers/numpy_test.cc
    trainers/passes_test.cc
    trainers/random_models_test.cc
    trainers/table_file_test.cc
    trainers/table_test.cc
    trainers/text_test.cc
    trainers/trainer_checks_test.cc
    trainers/trainer_test.cc
    trainers/weights_file_test.cc
  LIBRARIES lockstep::lockstep lockstep_json lockstep_zip lockstep_zlib rapidcheck)

lockstep_test(layouts_test SOURCES trainers/layouts_test.cc LIBRARIES lockstep::lockstep)

lockstep_test(pictures_test
  SOURCES trainers/formats_test.cc trainers/pictures_test.cc trainers/shapes_test.cc
  LIBRARIES lockstep::lockstep lockstep_jpeg lockstep_json lockstep_png lockstep_zlib
  PROGRAMS trainer)

lockstep_module(mock_system trainers/mock_system.cc)
target_link_libraries(mock_system PRIVATE ${CMAKE_DL_LIBS})
lockstep_test(programs_test
  SOURCES
    bench/collectives_test.cc
    trainers/interruptions_test.cc
    trainers/flag_names_test.cc
    trainers/init_test.cc
    trainers/length_test.cc
    trainers/limits_test.cc
    trainers/models_test.cc
    trainers/old_checkpoints_test.cc
    trainers/outputs_test.cc
    trainers/own_model_test.cc
    trainers/program_test.cc
    trainers/resume_test.cc
    trainers/permissions_test.cc
    trainers/run_folder_test.cc
    ../programs/trainer/flag_names.cc
  LIBRARIES lockstep::lockstep lockstep_json lockstep_zlib
  PROGRAMS lockstep-bench lockstep-run mock_system trainer)

lockstep_test(course_test SOURCES examples/course_test.cc PROGRAMS lessons)
add_subdirectory(digests)
add_subdirectory(docs)
add_subdirectory(errors_page)
add_subdirectory(fuzz)
add_subdirectory(labs)
add_test(NAME HeadersWithoutRtti COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fno-rtti -fsyntax-only -x c++
  "-I$<JOIN:$<TARGET_PROPERTY:lockstep_trainers,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
  ${PROJECT_SOURCE_DIR}/trainers/include/lockstep/lockstep.h COMMAND_EXPAND_LISTS)
add_test(NAME Layering COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layering_test.sh ${PROJECT_SOURCE_DIR})

add_test(NAME Package.mpi_without_headers
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/mpi_without_headers.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(Package.mpi_without_headers PROPERTIES LABELS package TIMEOUT 300)

add_test(NAME Machines.without_unity_build CONFIGURATIONS machines
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/without_unity_build.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(Machines.without_unity_build PROPERTIES LABELS machines TIMEOUT 3600)

if(LOCKSTEP_INSTALL)
  foreach(route install deb fetch release)
    add_test(NAME Package.${route}
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/route.sh ${route} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
    set_tests_properties(Package.${route} PROPERTIES
      LABELS package RUN_SERIAL ON SKIP_RETURN_CODE 77 TIMEOUT 1800 ENVIRONMENT CUDA_VISIBLE_DEVICES=)
  endforeach()
endif()

add_executable(print_layer_cases python/print_layer_cases.cc)
lockstep_configure(print_layer_cases)
target_compile_options(print_layer_cases PRIVATE -O0)
target_link_libraries(print_layer_cases PRIVATE lockstep::nn lockstep_json GTest::gmock)

foreach(peer browser llama perfetto pytorch pytorch_layers tensorboard timeline transformers)
  set(python [[${LOCKSTEP_TEST_PYTHON:-python3}]])
  if(peer MATCHES "perfetto|timeline")
    set(python ${PROJECT_SOURCE_DIR}/.cache/python-tools/bin/python)  # From ./dev viewers.
  endif()
  add_test(NAME Python.${peer}
    COMMAND sh -c "p=$(command -v \"${python}\") || exit 77; exec \"$p\" -B \"$@\""
            sh ${CMAKE_CURRENT_SOURCE_DIR}/python/${peer}_test.py $<TARGET_FILE:trainer>)
  set_tests_properties(Python.${peer}
    PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 ENVIRONMENT CUDA_VISIBLE_DEVICES=)
endforeach()

if(LOCKSTEP_BUILD_PYTHON)
  # The module serves any Python, so these use one that has PyTorch, whichever one built it.
  set(with_pytorch ${CMAKE_CURRENT_SOURCE_DIR}/python/with_pytorch.sh)
  foreach(part backend checks gradient_sync group launchers replace_gloo script_check secret streams)
    add_test(NAME PythonPackage.${part}
      COMMAND ${with_pytorch} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/python/package/test_${part}.py)
    list(APPEND python_tests PythonPackage.${part})
  endforeach()
  add_test(NAME PythonPackage.pytorch_suite
    COMMAND ${with_pytorch} ${CMAKE_CURRENT_SOURCE_DIR}/python/pytorch_suite.py)
  set_tests_properties(${python_tests} PythonPackage.pytorch_suite PROPERTIES
    LABELS python TIMEOUT 1200 SKIP_RETURN_CODE 77
    ENVIRONMENT "CUDA_VISIBLE_DEVICES=;PYTHONPATH=${PROJECT_BINARY_DIR}/python")
else()
  add_test(NAME PythonPackage COMMAND sh -c "echo './dev python adds it to the build'; exit 77")
  set_tests_properties(PythonPackage PROPERTIES SKIP_RETURN_CODE 77 LABELS python)
endif()

lockstep_test(allocation_test
  SOURCES trainers/allocation_test.cc
  LIBRARIES lockstep::lockstep)
target_link_options(allocation_test PRIVATE -Wl,--wrap=malloc)

if(LOCKSTEP_HAS_NCCL)
  add_subdirectory(gpu)
  add_subdirectory(stand_in)
else()
  add_test(NAME GpuAndStandIn COMMAND sh -c "echo 'needs the CUDA Toolkit and nccl.h'; exit 77")
  set_tests_properties(GpuAndStandIn PROPERTIES SKIP_RETURN_CODE 77 LABELS "gpu;stand-in")
endif()
