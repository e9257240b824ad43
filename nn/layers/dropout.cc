#include <lockstep/nn/layers.h>

#include "nn/common.h"

namespace lockstep::nn {

Dropout::Dropout(float probability) : probability_(probability) {
  check_dropout(probability, "Dropout");
}

LastingView Dropout::forward(const ConstView& input, Context& context) const {
  if (!context.pass().training || probability_ == 0) return input;
  const ConstView draws = context.uniform(*this, input.shape());
  context.save(draws);
  return map(Drop{probability_}, context.allocate(input.shape()), input, draws);
}

LastingView Dropout::backward(const ConstView& output_gradient, Context& context) const {
  if (!context.pass().training || probability_ == 0) return output_gradient;
  return map(Drop{probability_}, context.allocate(output_gradient.shape()), output_gradient,
             context.restore());
}

}  // namespace lockstep::nn
