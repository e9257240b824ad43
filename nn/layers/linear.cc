#include <lockstep/nn/layers.h>

#include "nn/layers/features.h"

namespace lockstep::nn {
namespace {

Initializer fan_in_uniform(std::int64_t inputs) {
  return init::uniform(-fan_in_bound(inputs), fan_in_bound(inputs));
}

}  // namespace

Linear::Linear(std::int64_t inputs, std::int64_t outputs)
    : Linear(inputs, outputs, fan_in_uniform(inputs), fan_in_uniform(inputs)) {}

Linear::Linear(std::int64_t inputs, std::int64_t outputs, Initializer weight, Initializer bias)
    : weight_(add_parameter("weight",
                            {checked_width(outputs, "Linear"), checked_width(inputs, "Linear")},
                            std::move(weight))),
      bias_(add_parameter("bias", {outputs}, std::move(bias))) {}

LastingView Linear::forward(const ConstView& input, Context& context) const {
  const View output = multiply(input, context);
  output += bias_.value();
  return output;
}

View Linear::multiply(const ConstView& input, Context& context) const {
  check_features(input, weight_.shape(), "Linear");
  context.save(input);
  const View output = context.allocate(input.shape().with(-1, weight_.shape()[0]));
  context.multiply(as_rows(input), weight_.value().transpose(), as_rows(output));
  return output;
}

LastingView Linear::backward(const ConstView& output_gradient, Context& context) const {
  backward_parameters(output_gradient, context);
  const View input_gradient =
      context.allocate(output_gradient.shape().with(-1, weight_.shape()[1]));
  context.multiply(as_rows(output_gradient), weight_.value(), as_rows(input_gradient));
  return input_gradient;
}

void Linear::backward_parameters(const ConstView& output_gradient, Context& context) const {
  const ConstView input = context.restore();
  context.sum_outer_products(as_rows(output_gradient), as_rows(input), context.gradient(weight_));
  context.sum_rows(as_rows(output_gradient), context.gradient(bias_));
}

}  // namespace lockstep::nn
