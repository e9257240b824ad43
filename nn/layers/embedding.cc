#include <lockstep/nn/sequence_layers.h>

#include "nn/common.h"

namespace lockstep::nn {

Embedding::Embedding(std::int64_t count, std::int64_t width, Initializer weight)
    : weight_(share(add_parameter(
          "weight", {checked_width(count, "Embedding"), checked_width(width, "Embedding")},
          std::move(weight)))) {}

LastingView Embedding::forward(const ConstView& input, Context& context) const {
  if (input.dtype() != DType::int64 || input.shape().axes() == 0) {
    detail::bad_argument("Embedding needs an input of int64[n, ...], not {}{}",
                         to_string(input.dtype()), to_string(input.shape()));
  }
  const ConstView tokens = input.reshape({input.elements()});
  check_indices(tokens, tokens.elements(), weight_.shape()[0], "token");
  context.save(input);
  const View output =
      context.allocate(with_new_axis(input.shape(), input.shape().axes(), weight_.shape()[1]));
  take_rows(weight_.value(), tokens, as_rows(output));
  return output;
}

void Embedding::backward_parameters(const ConstView& output_gradient, Context& context) const {
  const ConstView input = context.restore();
  context.add_rows(weight_, input.reshape({input.elements()}), as_rows(output_gradient));
}

// Whole numbers have no gradient, so it gives zeros.
LastingView Embedding::backward(const ConstView& output_gradient, Context& context) const {
  backward_parameters(output_gradient, context);
  return fill(context.allocate(output_gradient.shape().without(-1)), 0);
}

PositionEmbedding::PositionEmbedding(std::int64_t positions, std::int64_t width, Initializer weight)
    : weight_(add_parameter("weight",
                            {checked_width(positions, "PositionEmbedding"),
                             checked_width(width, "PositionEmbedding")},
                            std::move(weight))) {}

LastingView PositionEmbedding::forward(const ConstView& input, Context& context) const {
  const Shape& shape = input.shape();
  const std::int64_t first = context.pass().cache == nullptr ? 0 : context.pass().cache->length();
  if (shape.axes() != 3 || first + shape[1] > weight_.shape()[0] ||
      shape[2] != weight_.shape()[1]) {
    detail::bad_argument("PositionEmbedding needs an input of shape [n, at most {}, {}], not {}",
                         weight_.shape()[0] - first, weight_.shape()[1], to_string(shape));
  }
  return map(Sum{}, context.allocate(shape), input,
             weight_.value().slice(0, first, first + shape[1]));
}

LastingView PositionEmbedding::backward(const ConstView& output_gradient, Context& context) const {
  const Shape& shape = output_gradient.shape();
  const std::int64_t used = shape[1] * shape[2];
  const View gradient = context.gradient(weight_).reshape({weight_.shape().elements()});
  context.sum_rows(output_gradient.reshape({shape[0], used}), gradient.slice(0, 0, used));
  fill(gradient.slice(0, used, gradient.elements()), 0);
  return output_gradient;
}

}  // namespace lockstep::nn
