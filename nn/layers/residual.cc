#include <lockstep/nn/layers.h>

#include "comm/errors.h"

namespace lockstep::detail {
namespace {

using nn::Context;

ConstView add_branches(const ConstView& skip, const ConstView& body, Context& context) {
  if (skip.shape() != body.shape()) {
    bad_argument("Residual needs a body that keeps the shape, but it turns {} into {}",
                 to_string(skip.shape()), to_string(body.shape()));
  }
  const View total = copy(skip, context.allocate(skip.shape()));
  total += body;
  return total;
}

}  // namespace

LastingView ResidualBlock::forward(const ConstView& input, Context& context) const {
  return add_branches(input, body_.forward(input, context), context);
}

LastingView ResidualBlock::backward(const ConstView& output_gradient, Context& context) const {
  return add_branches(output_gradient, body_.backward(output_gradient, context), context);
}

void ResidualBlock::backward_parameters(const ConstView& output_gradient, Context& context) const {
  body_.backward_parameters(output_gradient, context);
}

}  // namespace lockstep::detail
