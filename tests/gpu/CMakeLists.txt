# Tests for a real GPU. ../stand_in runs the same objects without one.

lockstep_suite(gpu_suites
  collectives_test.cc
  main.cc
  nccl_test.cc
  tensor_test.cc
  training_test.cc)
target_link_libraries(gpu_suites PRIVATE digest_cases lockstep::lockstep lockstep_cuda_headers lockstep_json)

# As a user's project would have it.
add_executable(gpu_test)
lockstep_formulas(gpu_test user_layer.cc)
target_include_directories(gpu_test PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(gpu_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(gpu_test PRIVATE backend_suites gpu_suites lockstep::lockstep)
add_dependencies(gpu_test trainer lockstep-bench lockstep-run sample_program)
if(LOCKSTEP_BUILD_PYTHON)
  add_dependencies(gpu_test lockstep_python)
endif()
lockstep_discover(gpu_test PREFIX Gpu. LABEL gpu GPUS ALL)

# These need NVIDIA's libraries, but no GPU.
lockstep_module(nvtx_recorder nvtx_recorder.cc)
target_link_libraries(nvtx_recorder PRIVATE lockstep_cuda_headers)
set_target_properties(nvtx_recorder PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
# What a build without CUDA has instead. Linked first, it takes the place of the libraries' own.
add_executable(trainer_without_cuda
  ../../base/gpu/runtime_absent.cc ../../comm/backends/nccl/absent.cc ../../tensor/kernels/cuda/cublas_absent.cc)
lockstep_configure(trainer_without_cuda)
target_link_libraries(trainer_without_cuda PRIVATE trainer_objects lockstep::lockstep)
set_target_properties(trainer_without_cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(nccl_probe nccl_probe.cc)
lockstep_configure(nccl_probe)
target_link_libraries(nccl_probe PRIVATE lockstep::comm lockstep_cuda_headers)
set_target_properties(nccl_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME CompiledKernels COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compiled_kernels.sh ${PROJECT_BINARY_DIR})
set_tests_properties(CompiledKernels PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)

lockstep_test(libraries_test
  SOURCES libraries_test.cc
  LIBRARIES lockstep_cuda_headers
  PROGRAMS nccl_probe nvtx_recorder trainer trainer_without_cuda)
set_target_properties(libraries_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
