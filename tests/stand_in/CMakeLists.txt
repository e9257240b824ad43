# The programs and GPU tests once more, in build/stand_in, with the stand-in for NVIDIA's libraries.

# A thread of a kernel that waits for others needs a stack of its own.
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost CONFIG QUIET COMPONENTS context)
if(NOT TARGET Boost::context)
  add_test(NAME StandIn COMMAND sh -c "echo 'needs libboost-context-dev'; exit 77")
  set_tests_properties(StandIn PROPERTIES SKIP_RETURN_CODE 77 LABELS stand-in)
  return()
endif()

add_library(stand_in OBJECT
  control.cc cublas.cc memory.cc nccl_data.cc nccl_lifetime.cc runtime.cc streams.cc survey.cc
  threads.cc wires.cc)
lockstep_configure(stand_in)
target_link_libraries(stand_in PUBLIC lockstep_cuda_headers PRIVATE Boost::context lockstep_eigen)
target_link_options(stand_in INTERFACE -rdynamic -Wl,--wrap=dlopen)

# The files that nvcc compiles, as C++. Linked first, they take the place of the libraries' own.
function(stand_in_kernels name)
  get_property(formula_sources GLOBAL PROPERTY LOCKSTEP_FORMULA_SOURCES)
  add_library(${name} OBJECT ${formula_sources} ${ARGN})
  lockstep_configure(${name})
  target_link_libraries(${name} PRIVATE lockstep::lockstep lockstep_cuda_headers lockstep_random123)
  target_compile_options(${name} PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/kernels.h)
  # Without the instruction, every fused multiply-add would be a call to the C library.
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    target_compile_options(${name} PRIVATE -march=native)
  endif()
endfunction()

stand_in_kernels(stand_in_kernels ../gpu/user_layer.cc)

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
  check_test.cc collective_costs_test.cc costs_test.cc environment_test.cc frameworks_test.cc
  injected_test.cc planted_test.cc)
target_link_libraries(stand_in_suites PRIVATE lockstep::lockstep lockstep_cuda_headers)
stand_in_program(tests/own_test stand_in_suites test_support GTest::gtest_main)
add_dependencies(stand_in_own_test gpu_test stand_in_gpu_test)
lockstep_discover(stand_in_own_test PREFIX StandIn. LABEL stand-in GPUS 0,1,2,3)

# The kernels once more, with a report of every read. It borrows the hooks of one of GCC's sanitizers.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  stand_in_kernels(stand_in_watched_kernels)
  target_compile_options(stand_in_watched_kernels
    PRIVATE -O1 -fsanitize=kernel-address --param=asan-instrument-writes=0)
  target_compile_definitions(stand_in PRIVATE STAND_IN_WATCHES_READS)
  lockstep_suite(stand_in_shapes_suite shapes_test.cc)
  target_link_libraries(stand_in_shapes_suite PRIVATE lockstep::lockstep)
  add_executable(stand_in_shapes_test)
  target_link_libraries(stand_in_shapes_test
    PRIVATE stand_in_shapes_suite stand_in stand_in_watched_kernels lockstep::lockstep GTest::gtest_main)
  lockstep_discover(stand_in_shapes_test PREFIX StandIn. LABEL stand-in GPUS 0)
endif()

get_property(lessons GLOBAL PROPERTY LOCKSTEP_LESSONS)
stand_in_program(tests/course_test course_test_objects test_support GTest::gtest_main)
foreach(lesson ${lessons})
  stand_in_program(examples/${lesson} ${lesson}_objects)
  add_dependencies(stand_in_course_test stand_in_${lesson})
endforeach()
lockstep_discover(stand_in_course_test PREFIX StandIn. LABEL stand-in GPUS 0,1,2,3)
