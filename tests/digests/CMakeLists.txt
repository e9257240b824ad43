add_library(digest_cases STATIC cases.cc)
lockstep_configure(digest_cases)
target_compile_options(digest_cases PRIVATE -O0)
target_link_libraries(digest_cases PUBLIC lockstep::data lockstep::nn)

add_executable(digests main.cc)
lockstep_configure(digests)
target_link_libraries(digests PRIVATE digest_cases)
add_test(NAME Digests.pinned COMMAND digests)
add_test(NAME Digests.without_vectors COMMAND digests small)
set_tests_properties(Digests.without_vectors PROPERTIES ENVIRONMENT LOCKSTEP_VECTORS=none)

add_test(NAME Digests.build_without_cmake
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/machines.sh ${PROJECT_BINARY_DIR} sources)
set_tests_properties(Digests.build_without_cmake PROPERTIES TIMEOUT 600)

# These are slow, and run only under ./dev machines.
function(lockstep_machine_test name)
  add_test(NAME Machines.${name} CONFIGURATIONS machines
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/machines.sh ${PROJECT_BINARY_DIR} ${ARGN})
  set_tests_properties(Machines.${name} PROPERTIES
    LABELS machines TIMEOUT 3600 ENVIRONMENT CUDA_VISIBLE_DEVICES=)
endfunction()

lockstep_machine_test(without_avx2 x86 Nehalem none)
lockstep_machine_test(with_avx2 x86 Haswell-v2 avx2)
lockstep_machine_test(aarch64 aarch64)
lockstep_machine_test(mixed_job mixed)
foreach(level O0 O3)
  lockstep_machine_test(gcc_${level} compiler g++ -${level})
  lockstep_machine_test(clang_${level} compiler clang++-19 -${level})
endforeach()
