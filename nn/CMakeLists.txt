lockstep_library(nn)
lockstep_unit(lockstep_nn nn -O2
  generate.cc
  layers/convolution.cc
  layers/linear.cc
  layers/parallel.cc
  model.cc
  models/cnn.cc
  models/gpt.cc
  models/mlp.cc)
lockstep_formula_unit(nn
  context.cc
  layers/activations.cc
  layers/attention.cc
  layers/containers.cc
  layers/embedding.cc
  layers/layer_norm.cc
  layers/pooling.cc
  loss.cc
  optimizer.cc)
target_link_libraries(lockstep_nn PUBLIC lockstep::tensor)
