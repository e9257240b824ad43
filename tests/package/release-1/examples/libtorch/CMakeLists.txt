# Built if libtorch is found: Debian's libtorch-dev, or the one under -DLIBTORCH_ROOT=FOLDER. Its own
# CMake files are not used, since they fail the whole configuration when protobuf or CUDA is missing.
find_path(LIBTORCH_INCLUDE_DIR torch/csrc/api/include/torch/torch.h HINTS ${LIBTORCH_ROOT}/include)
find_library(LIBTORCH_LIBRARY torch_cpu HINTS ${LIBTORCH_ROOT}/lib)
find_library(LIBTORCH_C10_LIBRARY c10 HINTS ${LIBTORCH_ROOT}/lib)
if(NOT LIBTORCH_INCLUDE_DIR OR NOT LIBTORCH_LIBRARY OR NOT LIBTORCH_C10_LIBRARY)
  return()
endif()

add_executable(libtorch_data_parallel data_parallel.cc)
target_include_directories(libtorch_data_parallel SYSTEM
  PRIVATE ${LIBTORCH_INCLUDE_DIR} ${LIBTORCH_INCLUDE_DIR}/torch/csrc/api/include)
# libtorch may export another version of Gloo under the same names, so Lockstep's must come first.
target_link_options(libtorch_data_parallel PRIVATE LINKER:--no-as-needed)
target_link_libraries(libtorch_data_parallel
  PRIVATE lockstep::lockstep ${LOCKSTEP_gloo_LIBRARY} ${LIBTORCH_LIBRARY} ${LIBTORCH_C10_LIBRARY})
# conda-forge's needs its own, newer C++ library.
if(EXISTS ${LIBTORCH_ROOT}/lib/libstdc++.so.6)
  target_link_libraries(libtorch_data_parallel PRIVATE ${LIBTORCH_ROOT}/lib/libstdc++.so.6)
endif()
add_dependencies(lessons libtorch_data_parallel)
