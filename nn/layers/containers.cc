#include <lockstep/nn/layers.h>

#include "nn/common.h"

namespace lockstep {

LastingView nn::Sequential::forward(const ConstView& input, Context& context) const {
  ConstView x = input;
  const std::size_t first_own = context.live_.size();
  for (const Layer* layer : layers_) {
    x = layer->forward(x, context);
    context.release_blocks(first_own, x);
  }
  return x;
}

LastingView nn::Sequential::backward(const ConstView& output_gradient, Context& context) const {
  return backward_down_to(0, output_gradient, context);
}

void nn::Sequential::backward_parameters(const ConstView& output_gradient, Context& context) const {
  if (layers_.empty()) return;
  layers_.front()->backward_parameters(backward_down_to(1, output_gradient, context), context);
}

ConstView nn::Sequential::backward_down_to(std::size_t first, ConstView gradient,
                                           Context& context) const {
  const std::size_t first_own = context.live_.size();
  for (std::size_t i = layers_.size(); i > first; --i) {
    gradient = layers_[i - 1]->backward(gradient, context);
    context.release_blocks(first_own, gradient);
    context.done_with(*layers_[i - 1]);
  }
  return gradient;
}

ConstView detail::add_branches(const ConstView& skip, const ConstView& body, nn::Context& context) {
  if (skip.shape() != body.shape()) {
    bad_argument("Residual needs a body that keeps the shape, but it turns {} into {}",
                 to_string(skip.shape()), to_string(body.shape()));
  }
  return map(nn::Sum{}, context.allocate(skip.shape()), skip, body);
}

}  // namespace lockstep
