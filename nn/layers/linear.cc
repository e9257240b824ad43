#include <lockstep/nn/layers.h>

#include "nn/common.h"

namespace lockstep::nn {
namespace {

Shape weight_shape(std::int64_t inputs, std::int64_t outputs, bool inputs_first) {
  const Shape usual{checked_width(outputs, "Linear"), checked_width(inputs, "Linear")};
  return inputs_first ? Shape{inputs, outputs} : usual;
}

Initializer or_usual(const Initializer& given, std::int64_t inputs) {
  return given ? given : fan_in_uniform(inputs);
}

}  // namespace

Linear::Linear(std::int64_t inputs, std::int64_t outputs, const LinearOptions& options)
    : weight_(add_parameter("weight", weight_shape(inputs, outputs, options.inputs_first),
                            or_usual(options.initial_weight, inputs))),
      inputs_first_(options.inputs_first) {
  if (options.bias)
    bias_ = &add_parameter("bias", {outputs}, or_usual(options.initial_bias, inputs));
}

Linear::Linear(const Parameter& tied_weight) : weight_(share(tied_weight)) {
  if (tied_weight.shape().axes() != 2) {
    detail::bad_argument("Linear needs a weight of shape [outputs, inputs], not {}",
                         to_string(tied_weight.shape()));
  }
}

ConstView Linear::outputs_by_inputs() const {
  return inputs_first_ ? weight_.value().transpose() : weight_.value();
}

LastingView Linear::forward(const ConstView& input, Context& context) const {
  return multiply(input, bias_, context);
}

View Linear::multiply(const ConstView& input, const Parameter* bias, Context& context) const {
  const ConstView weight = outputs_by_inputs();
  check_features(input, weight.shape(), "Linear");
  context.save(input);
  const View output = context.allocate(input.shape().with(-1, weight.shape()[0]));
  matmul(as_rows(input), weight.transpose(), as_rows(output),
         {.bias = value_of(bias), .any_order = context.pass().any_order});
  return output;
}

LastingView Linear::backward(const ConstView& output_gradient, Context& context) const {
  backward_parameters(output_gradient, context);
  const ConstView weight = outputs_by_inputs();
  const View input_gradient = context.allocate(output_gradient.shape().with(-1, weight.shape()[1]));
  context.multiply(as_rows(output_gradient), weight, as_rows(input_gradient));
  return input_gradient;
}

void Linear::backward_parameters(const ConstView& output_gradient, Context& context) const {
  const ConstView x = as_rows(context.restore());
  const ConstView dy = as_rows(output_gradient);
  if (bias_ != nullptr) context.sum_rows(dy, context.gradient(*bias_));
  context.add_outer_products(weight_, inputs_first_ ? x : dy, inputs_first_ ? dy : x);
}

}  // namespace lockstep::nn
