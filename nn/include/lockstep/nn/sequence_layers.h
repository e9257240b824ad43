// The layers for sequences. A batch of tokens is int64 [n, tokens], and what a model makes of it is
// [n, tokens, width].
#pragma once

#include <cstdint>

#include <lockstep/nn/module.h>

namespace lockstep::nn {

/// Turns each whole number of an int64 input into that row of `weight` [count, width]. The output
/// has one more axis than the input. `weight` starts normal, with a deviation of 1.
class Embedding : public detail::BuiltInLayer<Embedding> {
 public:
  Embedding(std::int64_t count, std::int64_t width, Initializer weight = init::normal(0, 1));

  /// For a Linear that is to be tied to it.
  const Parameter& weight() const { return weight_; }

  LastingView forward(const ConstView& input, Context& context) const override;
  LastingView backward(const ConstView& output_gradient, Context& context) const override;
  void backward_parameters(const ConstView& output_gradient, Context& context) const override;

 private:
  const Parameter& weight_;
};

/// Adds row t of `weight` [positions, width] to each sequence's token t.
class PositionEmbedding : public detail::BuiltInLayer<PositionEmbedding> {
 public:
  PositionEmbedding(std::int64_t positions, std::int64_t width,
                    Initializer weight = init::normal(0, 1));
  LastingView forward(const ConstView& input, Context& context) const override;
  LastingView backward(const ConstView& output_gradient, Context& context) const override;

 private:
  const Parameter& weight_;
};

/// Multi-head attention in which a token sees itself and the tokens before it. It is PyTorch's
/// `scaled_dot_product_attention` with `is_causal`, and has no parameters.
///
/// The input is [n, tokens, 3 width]: each token's query, key and value, as one Linear gives them.
/// Each of the three is cut into `heads` equal parts. The output is [n, tokens, width].
class CausalAttention : public detail::BuiltInModule<CausalAttention> {
 public:
  /// `dropout` applies to the weights that a token gives the others.
  explicit CausalAttention(std::int64_t heads, float dropout = 0);
  using Module::forward;
  Value forward(Value x) const override;

 private:
  std::int64_t heads_;
  float dropout_;
  const Layer& dropout_layer_;
};

}  // namespace lockstep::nn
