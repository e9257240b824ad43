lockstep_program(fault-bench faults.cc)
target_link_libraries(fault-bench_objects PRIVATE test_support lockstep::lockstep)

# What run.py starts, in build/bench.
add_custom_target(benchmarks DEPENDS trainer lockstep-bench lockstep-run fault-bench)
if(LOCKSTEP_BUILD_PYTHON)
  add_dependencies(benchmarks lockstep_python)
endif()
function(lockstep_benchmark name source)
  add_executable(${name} ${source})
  lockstep_configure(${name})
  target_link_libraries(${name} PRIVATE ${ARGN})
  add_dependencies(benchmarks ${name})
endfunction()

lockstep_benchmark(barrier barrier.cc lockstep::comm)
lockstep_benchmark(peak peak.cc)
lockstep_benchmark(math_error math_error.cc lockstep::tensor)
lockstep_benchmark(gloo_all_reduce peers/gloo_all_reduce.cc lockstep_gloo Threads::Threads)

# For pictures.py. Its ring is the solution of lab 2, which a teacher may have removed.
set(ring ${PROJECT_SOURCE_DIR}/examples/labs/solutions/02_ring_all_reduce.cc)
if(EXISTS ${ring})
  lockstep_benchmark(sums "sums.cc;${ring}" lockstep::comm)
  target_include_directories(sums PRIVATE ${PROJECT_SOURCE_DIR}/examples)
endif()

find_path(LOCKSTEP_onednn_INCLUDE_DIR dnnl.h)
find_library(LOCKSTEP_onednn_LIBRARY dnnl)
if(LOCKSTEP_onednn_INCLUDE_DIR AND LOCKSTEP_onednn_LIBRARY)
  lockstep_benchmark(onednn_product peers/onednn_product.cc lockstep::tensor ${LOCKSTEP_onednn_LIBRARY})
  target_include_directories(onednn_product SYSTEM PRIVATE ${LOCKSTEP_onednn_INCLUDE_DIR})
endif()

# Debian ships mpicxx with mpirun, apart from the headers that it names. FindMPI trusts it, and then
# stops the whole configuration, so see first that it can read mpi.h.
find_program(MPI_CXX_COMPILER mpicxx)
execute_process(COMMAND ${MPI_CXX_COMPILER} -E -include mpi.h -x c++ /dev/null
  RESULT_VARIABLE mpi_header_status OUTPUT_QUIET ERROR_QUIET)
if(mpi_header_status EQUAL 0)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(MPI_FOUND)
  lockstep_benchmark(mpi_all_reduce peers/mpi_all_reduce.cc MPI::MPI_CXX)
endif()
