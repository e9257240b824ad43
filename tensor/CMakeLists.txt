lockstep_library(tensor
  layout.cc
  matmul.cc
  movement.cc
  overlap.cc
  print.cc
  readback.cc
  reductions.cc
  tensor.cc
  walk.cc)
lockstep_formula_sources(tensor
  arithmetic.cc
  gpu/movement.cc
  gpu/reductions.cc
  random.cc)
target_link_libraries(lockstep_tensor
  PUBLIC lockstep::comm
  PRIVATE lockstep_eigen lockstep_random123)

if(TARGET lockstep_onednn)
  target_sources(lockstep_tensor PRIVATE gemm_onednn.cc transpose.cc)
  target_link_libraries(lockstep_tensor PRIVATE lockstep_onednn ${CMAKE_DL_LIBS})
else()
  message(STATUS "Lockstep: no oneDNN, so matrix products use Eigen at about a third of the speed")
  target_sources(lockstep_tensor PRIVATE gemm_eigen.cc)
endif()

if(LOCKSTEP_HAS_CUDA)
  target_sources(lockstep_tensor PRIVATE gpu/gemm_cublas.cc)
  target_link_libraries(lockstep_tensor PRIVATE lockstep_cuda_headers)
else()
  target_sources(lockstep_tensor PRIVATE gpu/gemm_absent.cc)
endif()
