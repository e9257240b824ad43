#include <lockstep/nn/loss.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "nn/formulas.h"

namespace lockstep::nn {
namespace {

struct ShiftedExp {
  LOCKSTEP_FORMULA float operator()(float score, float top) const {
    return zero_below(0x1p-50F, math::exp(score - top));
  }
};

struct LossIfChosen {
  LOCKSTEP_FORMULA float operator()(float chosen, float score, float top, float total) const {
    return chosen == 0 ? 0 : math::log(total) - (score - top);
  }
};

struct SoftmaxMinusChosen {
  LOCKSTEP_FORMULA float operator()(float weight, float total, float chosen) const {
    return weight / total - chosen;
  }
};

struct ScaledDifference {
  float scale;
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return scale * (a - b); }
};

[[noreturn]] void unsuited(std::string_view need, const ConstView& output,
                           const ConstView& target) {
  detail::bad_argument("{}, but the output is {}{} and the target is {}{}", need,
                       to_string(output.dtype()), to_string(output.shape()),
                       to_string(target.dtype()), to_string(target.shape()));
}

}  // namespace

Loss::Result CrossEntropy::compute(const ConstView& output, const ConstView& target,
                                   Context& context) const {
  const Shape& shape = output.shape();
  if (shape.axes() != 2 || target.shape() != Shape{shape[0]} || target.dtype() != DType::int64) {
    unsuited("CrossEntropy needs scores [n, classes] and classes int64[n]", output, target);
  }
  // With each row's top score subtracted, exp cannot overflow.
  const View top = max(output, 1, context.allocate({shape[0], 1}));
  const View weights = map(ShiftedExp{}, context.allocate(shape), output, top);
  const View total = sum(weights, 1, context.allocate({shape[0], 1}));
  const View chosen = one_hot(target, context.allocate(shape));

  const View gradient = map(SoftmaxMinusChosen{}, weights, weights, total, chosen);
  const View terms = map(LossIfChosen{}, chosen, chosen, output, top, total);
  return {sum(terms, 1, context.allocate({shape[0]})), gradient};
}

std::optional<std::int64_t> CrossEntropy::count_correct(const ConstView& output,
                                                        const ConstView& target) const {
  const Tensor guesses = argmax(output, 1).to(Device::cpu);
  const Tensor classes = to(target, Device::cpu);
  std::int64_t correct = 0;
  for (std::int64_t row = 0; row < guesses.elements(); ++row) {
    if (guesses.at<std::int64_t>({row}) == classes.at<std::int64_t>({row})) ++correct;
  }
  return correct;
}

Loss::Result MeanSquaredError::compute(const ConstView& output, const ConstView& target,
                                       Context& context) const {
  const Shape& shape = output.shape();
  const bool is_column = target.shape().axes() == 1 && shape == Shape{target.shape()[0], 1};
  if ((target.shape() != shape && !is_column) || target.dtype() != DType::float32) {
    unsuited("MeanSquaredError needs a float32 target of the output's shape", output, target);
  }
  const ConstView wanted = is_column ? target.broadcast_to({1, shape[0]}).transpose() : target;
  const std::int64_t width = shape.without(0).elements();
  const View squares = map(SquaredDifference{}, context.allocate(shape), output, wanted);
  const View losses = mean(squares.reshape({shape[0], width}), 1, context.allocate({shape[0]}));
  return {losses, map(ScaledDifference{2 / static_cast<float>(width)}, squares, output, wanted)};
}

}  // namespace lockstep::nn
