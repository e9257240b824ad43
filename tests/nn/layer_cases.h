// The layers for images and sequences, each with an input. They are compared with finite
// differences, with PyTorch, and between the CPU and the GPU.
#pragma once

#include <functional>
#include <map>
#include <string>

#include <lockstep/nn/nn.h>

#include "tests/support/values.h"

namespace lockstep::testing {

inline Tensor random_tokens(const Shape& shape, std::int64_t vocabulary) {
  std::vector<std::int64_t> tokens(shape.elements());
  RandomStream{9}.choose(tokens, vocabulary);
  return clone(ConstView::of(tokens).reshape(shape));
}

struct LayerCase {
  std::string name;  ///< By which tests/python/pytorch_layers_test.py knows it.
  std::function<nn::Sequential()> make;
  std::shared_ptr<Tensor> input;

  /// What one pass takes and gives, by name. A parameter's gradient has "d " before its name.
  std::map<std::string, Tensor> run(Device device, const nn::Pass& pass = {}) const {
    nn::Model model(make(), 1, device);
    model.weights() += (random_tensor(model.weights().shape(), 2) * 0.1F).to(device);
    nn::Context context;
    const Tensor x = input->to(device);
    std::map<std::string, Tensor> all;
    all["x"] = x.clone();
    all["y"] = clone(model.forward(x, context, pass));
    all["dy"] = random_tensor(all["y"].shape(), 3).to(device);
    Tensor gradient = Tensor::empty(model.weights().shape(), device);
    all["dx"] = clone(model.backward_to_input(all["dy"], context, gradient));
    for (const nn::Parameter* parameter : model.parameters()) {
      all[parameter->name()] = clone(parameter->value());
      all["d " + parameter->name()] = clone(parameter->within(gradient.view()));
    }
    return all;
  }
};

inline std::vector<LayerCase> layer_cases() {
  using namespace nn;
  const auto normal = [](const Shape& shape) {
    return std::make_shared<Tensor>(random_tensor(shape, 4));
  };
  const auto tokens = std::make_shared<Tensor>(random_tokens({3, 5}, 7));
  const auto tied = [] {
    Embedding embedding(7, 6);
    Linear scores(embedding.weight());
    return Sequential(std::move(embedding), Tanh(), std::move(scores));
  };
  return {
      {"convolution", [] { return Sequential(Conv2d(3, 5, 3, {.padding = 1})); },
       normal({3, 6, 7, 3})},
      {"strided convolution",
       [] { return Sequential(Conv2d(2, 3, 4, {.stride = 3, .padding = 2, .bias = false})); },
       normal({3, 8, 10, 2})},
      {"convolution of one pixel", [] { return Sequential(Conv2d(4, 2, 1, {.stride = 2})); },
       normal({3, 4, 5, 4})},
      // Wide enough for vectors, and with a gradient whose zeros are worth leaving out.
      {"pooled convolution",
       [] { return Sequential(Conv2d(32, 32, 3, {.padding = 1}), MaxPool2d(4), ReLU()); },
       normal({3, 8, 8, 32})},
      {"max pooling", [] { return Sequential(MaxPool2d(2)); }, normal({3, 5, 7, 3})},
      {"overlapping max pooling", [] { return Sequential(MaxPool2d(3, 2)); }, normal({3, 7, 6, 2})},
      {"average pooling", [] { return Sequential(AvgPool2d(3, 2)); }, normal({3, 7, 8, 2})},
      {"pooling with gaps", [] { return Sequential(AvgPool2d(2, 3)); }, normal({3, 7, 8, 2})},
      {"flatten", [] { return Sequential(Flatten()); }, normal({3, 2, 4, 5})},
      {"embedding", [] { return Sequential(Embedding(7, 4)); }, tokens},
      {"positions", [] { return Sequential(PositionEmbedding(9, 4)); }, normal({3, 5, 4})},
      {"tied weights", tied, tokens},
      {"attention", [] { return Sequential(CausalAttention(2)); }, normal({3, 19, 18})},
      {"softmax", [] { return Sequential(Softmax()); }, normal({3, 2, 21})},
      {"gelu with tanh", [] { return Sequential(GELU(GELU::Form::tanh)); }, normal({3, 40})},
      {"linear without bias", [] { return Sequential(Linear(5, 4, LinearOptions{.bias = false})); },
       normal({3, 2, 2, 5})},
      {"layer norm without bias",
       [] { return Sequential(LayerNorm(300, LayerNormOptions{.bias = false})); },
       normal({3, 2, 300})}};
}

}  // namespace lockstep::testing
