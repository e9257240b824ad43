lockstep_library(nn)
lockstep_unit(lockstep_nn nn -O2
  context.cc
  generate.cc
  layer.cc
  layers/attention.cc
  layers/convolution.cc
  layers/linear.cc
  layers/parallel.cc
  model.cc
  models/cnn.cc
  models/gpt.cc
  models/mlp.cc)
lockstep_formula_unit(nn
  layers/activations.cc
  layers/containers.cc
  layers/dropout.cc
  layers/embedding.cc
  layers/layer_norm.cc
  layers/pooling.cc
  layers/softmax.cc
  loss.cc
  optimizer.cc
  shared_gradients.cc)
target_link_libraries(lockstep_nn PUBLIC lockstep::tensor)
