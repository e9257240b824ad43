#include <lockstep/nn/loss.h>

#include "base/gpu/waiting.h"
#include "nn/common.h"

namespace lockstep::nn {
namespace {

/// Takes each row's loss from its chosen class, and turns its softmax into its gradient.
struct PickClass {
  const std::int64_t* classes;
  const float* scores;
  const float* tops;
  const float* totals;
  float* gradient;
  float* losses;
  std::int64_t width;
  detail::gpu::Complaint* complaints;  ///< On a GPU, where the classes have not been checked.

  LOCKSTEP_FORMULA void operator()(std::int64_t row, std::int64_t /*begin*/,
                                   std::int64_t /*end*/) const {
    if (classes[row] < 0 || classes[row] >= width) {
      *complaints = detail::gpu::Complaint::no_such_class;
      losses[row] = 0;
      return;
    }
    const std::int64_t chosen = (row * width) + classes[row];
    losses[row] = math::log(totals[row]) - (scores[chosen] - tops[row]);
    gradient[chosen] -= 1;
  }
};

struct SquaredDifference {
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return (a - b) * (a - b); }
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
  if (shape.axes() < 2 || target.shape() != shape.without(-1) || target.dtype() != DType::int64) {
    unsuited(
        "CrossEntropy needs scores [n, classes] and classes int64[n], or scores [n, tokens, "
        "classes] and classes int64[n, tokens]",
        output, target);
  }
  const std::int64_t rows = target.elements();
  const ConstView scores = packed(output, context).reshape({rows, shape[-1]});
  const ConstView classes = packed(target, context).reshape({rows});
  check_indices(classes, rows, shape[-1], "class");
  check_same_device(scores, classes);

  const View top = max(scores, 1, context.allocate({rows, 1}));
  const View gradient = map(ShiftedExp{}, context.allocate(scores.shape()), scores, top);
  const View total = sum(gradient, 1, context.allocate({rows, 1}));
  gradient /= total;
  const View losses = context.allocate({rows});
  for_each_span(
      scores.device(), rows, 1,
      PickClass{classes.data<std::int64_t>(), scores.data<float>(), top.data<float>(),
                total.data<float>(), gradient.data<float>(), losses.data<float>(), shape[-1],
                scores.device() == Device::cuda ? detail::gpu::complaint_box() : nullptr});
  if (shape.axes() == 2) return {losses, gradient};

  const std::int64_t tokens = target.shape().without(0).elements();
  gradient /= static_cast<float>(tokens);
  return {mean(losses.reshape({shape[0], tokens}), 1, context.allocate({shape[0]})),
          gradient.reshape(shape)};
}

std::optional<std::int64_t> CrossEntropy::count_correct(const ConstView& output,
                                                        const ConstView& target) const {
  if (output.shape().axes() != 2) return std::nullopt;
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
  if ((target.shape() != shape && !is_column) || target.dtype() != DType::float32)
    unsuited("MeanSquaredError needs a float32 target of the output's shape", output, target);
  const ConstView wanted = is_column ? target.broadcast_to({1, shape[0]}).transpose() : target;
  const std::int64_t width = shape.without(0).elements();
  const View squares = map(SquaredDifference{}, context.allocate(shape), output, wanted);
  const View losses = mean(squares.reshape({shape[0], width}), 1, context.allocate({shape[0]}));
  return {losses, map(ScaledDifference{2 / static_cast<float>(width)}, squares, output, wanted)};
}

}  // namespace lockstep::nn
