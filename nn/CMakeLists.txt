lockstep_library(nn
  context.cc
  layer.cc
  layers/activations.cc
  layers/containers.cc
  layers/dropout.cc
  layers/layer_norm.cc
  layers/linear.cc
  loss.cc
  model.cc
  optimizer.cc)
target_link_libraries(lockstep_nn PUBLIC lockstep::tensor)
