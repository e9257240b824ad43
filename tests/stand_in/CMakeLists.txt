# The programs and GPU tests once more, in build/stand_in, with the stand-in for NVIDIA's libraries.

add_library(stand_in OBJECT
  control.cc cublas.cc memory.cc nccl_data.cc nccl_lifetime.cc runtime.cc streams.cc wires.cc)
lockstep_configure(stand_in)
target_link_libraries(stand_in PUBLIC lockstep_cuda_headers PRIVATE lockstep_eigen)
target_link_options(stand_in INTERFACE -rdynamic -Wl,--wrap=dlopen)

# The files that nvcc compiles, as C++. Linked first, they take the place of the libraries' own.
get_property(formula_sources GLOBAL PROPERTY LOCKSTEP_FORMULA_SOURCES)
add_library(stand_in_kernels OBJECT ${formula_sources} ../gpu/user_layer.cc)
lockstep_configure(stand_in_kernels)
target_link_libraries(stand_in_kernels
  PRIVATE lockstep::lockstep lockstep_cuda_headers lockstep_random123)
target_compile_options(stand_in_kernels PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/kernels.h)
# GCC takes a source that a unit includes for a header, and so warns of a coroutine's private types.
target_compile_options(stand_in_kernels PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# Without the instruction, every fused multiply-add would be a call to the C library.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(stand_in_kernels PRIVATE -march=native)
endif()

function(stand_in_program path)
  cmake_path(GET path FILENAME name)
  cmake_path(GET path PARENT_PATH folder)
  add_executable(stand_in_${name})
  target_link_libraries(stand_in_${name} PRIVATE ${ARGN} stand_in stand_in_kernels lockstep::lockstep)
  set_target_properties(stand_in_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in/${folder})
  # A link, since Ninja would take a file of that name for the real program's target.
  add_custom_command(TARGET stand_in_${name} POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink stand_in_${name} ${PROJECT_BINARY_DIR}/stand_in/${path})
endfunction()

stand_in_program(bin/trainer trainer_objects)
stand_in_program(bin/lockstep-run lockstep-run_objects)
stand_in_program(bin/lockstep-bench lockstep-bench_objects)
stand_in_program(tests/sample_program sample_program_objects)

stand_in_program(tests/gpu_test backend_suites gpu_suites test_support)
add_dependencies(stand_in_gpu_test
  stand_in_trainer stand_in_lockstep-bench stand_in_lockstep-run stand_in_sample_program)
lockstep_discover(stand_in_gpu_test PREFIX StandIn. LABEL stand-in GPUS 0,1,2,3)

# What only a stand-in can show: that it catches mistakes, and what injected errors lead to.
lockstep_suite(stand_in_suites
  check_test.cc collective_costs_test.cc costs_test.cc environment_test.cc injected_test.cc planted_test.cc)
target_link_libraries(stand_in_suites PRIVATE lockstep::lockstep lockstep_cuda_headers)
stand_in_program(tests/own_test stand_in_suites test_support GTest::gtest_main)
add_dependencies(stand_in_own_test gpu_test stand_in_gpu_test)
lockstep_discover(stand_in_own_test PREFIX StandIn. LABEL stand-in GPUS 0,1,2,3)

get_property(lessons GLOBAL PROPERTY LOCKSTEP_LESSONS)
stand_in_program(tests/course_test course_test_objects test_support GTest::gtest_main)
foreach(lesson ${lessons})
  stand_in_program(examples/${lesson} ${lesson}_objects)
  add_dependencies(stand_in_course_test stand_in_${lesson})
endforeach()
lockstep_discover(stand_in_course_test PREFIX StandIn. LABEL stand-in GPUS 0,1,2,3)
