lockstep_library(nn
  context.cc
  layer.cc
  layers/linear.cc
  layers/parallel.cc
  layers/residual.cc
  layers/sequential.cc
  model.cc)
lockstep_formula_sources(nn
  layers/activations.cc
  layers/dropout.cc
  layers/layer_norm.cc
  loss.cc
  optimizer.cc)
target_link_libraries(lockstep_nn PUBLIC lockstep::tensor)
