lockstep_library(nn)
lockstep_unit(lockstep_nn nn -O2
  context.cc
  layer.cc
  layers/containers.cc
  layers/linear.cc
  layers/parallel.cc
  model.cc)
lockstep_formula_unit(nn
  layers/activations.cc
  layers/dropout.cc
  layers/layer_norm.cc
  loss.cc
  optimizer.cc)
target_link_libraries(lockstep_nn PUBLIC lockstep::tensor)
