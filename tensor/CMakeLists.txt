lockstep_library(tensor)
lockstep_unit(lockstep_tensor tensor
  layout.cc
  matmul.cc
  movement.cc
  overlap.cc
  print.cc
  readback.cc
  reductions.cc
  tensor.cc
  walk.cc)
lockstep_formula_unit(tensor
  arithmetic.cc
  kernels/cuda/movement.cc
  kernels/cuda/reductions.cc
  random.cc)
# It uses nothing of comm, but programs that link it have always got that too.
target_link_libraries(lockstep_tensor
  PUBLIC lockstep::base
  INTERFACE lockstep::comm
  PRIVATE lockstep_eigen lockstep_random123 lockstep_xxhash)

if(TARGET lockstep_onednn)
  target_sources(lockstep_tensor PRIVATE kernels/gemm_onednn.cc)
  target_link_libraries(lockstep_tensor PRIVATE lockstep_onednn ${CMAKE_DL_LIBS})
else()
  message(STATUS "Lockstep: no oneDNN, so matrix products use Eigen at about a third of the speed")
  target_sources(lockstep_tensor PRIVATE kernels/gemm_eigen.cc)
endif()

if(LOCKSTEP_HAS_CUDA)
  target_sources(lockstep_tensor PRIVATE kernels/cuda/gemm_cublas.cc)
  target_link_libraries(lockstep_tensor PRIVATE lockstep_cuda_headers)
else()
  target_sources(lockstep_tensor PRIVATE kernels/cuda/gemm_absent.cc)
endif()
