#include <lockstep/nn/layers.h>

#include "base/errors.h"

namespace lockstep::nn {
namespace {

/// The layer is linear, so the same formula serves both directions.
struct Drop {
  float probability;
  LOCKSTEP_FORMULA float operator()(float x, float draw) const {
    return x * (draw < probability ? 0 : 1 / (1 - probability));
  }
};

}  // namespace

Dropout::Dropout(float probability) : probability_(probability) {
  if (!(probability >= 0 && probability < 1)) {
    detail::bad_argument("Dropout needs a probability from 0 up to 1, not {}", probability);
  }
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
