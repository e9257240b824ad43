// Layers, and the operations on Values, each with an input. They are compared with finite
// differences, with PyTorch, and between the CPU and the GPU.
#pragma once

#include <functional>
#include <map>
#include <string>

#include <lockstep/nn/nn.h>

#include "tests/nn/formula.h"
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

inline std::vector<LayerCase> operation_cases() {
  using namespace nn;
  using X = Formula::X;
  std::vector<LayerCase> all;
  const auto add = [&](const std::string& name, const Shape& input, const Formula::Function& f,
                       const std::optional<Shape>& weight = {},
                       const std::optional<Shape>& bias = {}) {
    all.push_back({name, [=] { return Sequential(Formula(f, weight, bias)); },
                   std::make_shared<Tensor>(random_tensor(input, 4))});
  };
  const std::map<std::string, Value (*)(X)> functions{{"neg", nn::operator- },
                                                       {"exp", nn::exp},
                                                       {"abs", nn::abs},
                                                       {"sin", nn::sin},
                                                       {"cos", nn::cos},
                                                       {"tanh", nn::tanh},
                                                       {"erf", nn::erf},
                                                       {"relu", nn::relu},
                                                       {"silu", nn::silu},
                                                       {"gelu", nn::gelu},
                                                       {"sigmoid", nn::sigmoid}};
  // Each on a value with samples, and on one without.
  for (const auto& [name, function] : functions)
    add(name, {3, 19}, [f = function](X x, X w, X) { return f(x) + f(w); }, Shape{19});
  add("log and sqrt", {3, 5}, [](X x, X, X) { return log(x * x + 1) * sqrt(x * x + 2); });
  add(
      "broadcasting", {3, 4, 5}, [](X x, X w, X b) { return (b - x) * w / (3 + b * x * x * b); },
      Shape{1, 4, 1}, Shape{5});
  add(
      "broadcast samples", {3, 4},
      [](X x, X w, X) { return x.reshape({-1, 4, 1}) * x.reshape({-1, 1, 4}) - w; }, Shape{});
  add("where", {3, 8}, [](X x, X w, X) { return where(x < w, x * (x >= -1), w); }, Shape{8});
  add(
      "views", {3, 4, 6},
      [](X x, X w, X) {
        return x.transpose(1, 2).slice(1, 1, 6, 2).flatten().unflatten(1, 2).select(1, 1) *
               w.transpose().reshape({6});
      },
      Shape{2, 3});
  add(
      "concatenate", {3, 2, 4},
      [](X x, X w, X b) {
        return concatenate({x, x.slice(1, 1, 2), x * x}, 1) * concatenate({w, b}, 0);
      },
      Shape{1}, Shape{3});
  add(
      "reductions", {3, 4, 5},
      [](X x, X w, X) {
        return sum(x, 1) * max(x, 1) + mean(x - min(x, 2, keep_axis), -2) * mean(w, 0);
      },
      Shape{2, 5});
  add(
      "softmax of columns", {3, 4, 5}, [](X x, X w, X) { return softmax(x, 1) * softmax(w, 0); },
      Shape{5});
  add(
      "product with a weight", {3, 4, 5}, [](X x, X w, X b) { return matmul(x, matmul(w, b)); },
      Shape{5, 2}, Shape{2, 6});
  add(
      "product of stacks", {3, 2, 4, 5},
      [](X x, X w, X) { return matmul(w, matmul(x, x.transpose(2, 3))); }, Shape{2, 3, 4});
  add("product of rows", {3, 5}, [](X x, X w, X) { return matmul(x, w.transpose()); }, Shape{4, 5});
  add(
      "class token", {3, 2, 4},
      [](X x, X w, X) {
        return concatenate({w, maximum(x, 0.5F).slice(1, 0, -1), minimum(x, w)}, 1) *
               x.select(1, -1).unflatten(1, 1);
      },
      Shape{1, 1, 4});
  add("rotary", {3, 7, 2, 6}, [](X x, X, X) { return rotary(x, 50); });
  add("positions of tokens", {3, 7}, [](X x, X, X) { return x * positions(x); });
  add("grouped attention", {3, 9, 10, 4},
      [](X x, X, X) { return attention(x.slice(2, 0, 6), x.slice(2, 6, 8), x.slice(2, 8, 10)); });
  add("long attention", {3, 260, 4, 2},
      [](X x, X, X) { return attention(x.slice(2, 0, 2), x.slice(2, 2, 3), x.slice(2, 3, 4)); });
  add("cross attention", {3, 9, 2, 4}, [](X x, X, X) {
    const Value others = x.slice(1, 4, 9);
    return attention(x.slice(1, 0, 4), others, others.slice(3, 0, 3), {.causal = false});
  });
  return all;
}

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
  std::vector<LayerCase> all{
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
       normal({3, 2, 300})},
      {"rms norm", [] { return Sequential(nn::RMSNorm(300)); }, normal({3, 2, 300})}};
  std::ranges::move(operation_cases(), std::back_inserter(all));
  return all;
}

}  // namespace lockstep::testing
