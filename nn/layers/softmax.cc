#include "nn/layers/softmax.h"

#include <limits>

#include <lockstep/nn/layers.h>

#include "base/errors.h"
#include "nn/formulas.h"
#include "nn/operands.h"

namespace lockstep::nn {
namespace {

struct SoftmaxRows {
  SoftmaxRows(const Shape& shape, const SoftmaxOptions& options)
      : length(static_cast<int>(shape[-1])),
        queries(options.is_causal ? static_cast<int>(shape[-2]) : 1),
        scale(options.scale),
        count(shape.without(-1).elements()) {
    if (shape[-1] > std::numeric_limits<int>::max() - lane_count)
      detail::bad_argument("a softmax cannot take shape {}", to_string(shape));
  }

  /// How many of a row's scores count.
  LOCKSTEP_FORMULA int visible(std::int64_t row) const {
    return length - queries + static_cast<int>(row % queries) + 1;
  }

  /// That, rounded up to whole vectors. The rest of the row becomes 0.
  LOCKSTEP_FORMULA int computed(int visible) const {
    const int whole = (visible + lane_count - 1) / lane_count * lane_count;
    return whole < length ? whole : length;
  }

  int length;
  int queries;
  float scale;
  std::int64_t count;
};

struct SoftmaxOfRow {
  SoftmaxRows rows;
  const float* scores;
  float* out;

  LOCKSTEP_FORMULA void operator()(std::int64_t row, auto lanes) const {
    constexpr float lowest = -std::numeric_limits<float>::infinity();
    const float* const x = scores + (row * rows.length);
    float* const y = out + (row * rows.length);
    const int visible = rows.visible(row);
    const int end = rows.computed(visible);
    LOCKSTEP_INDEPENDENT
    for (int i = lanes.first; i < end; i += lanes.step) {
      const float scaled = x[i] * rows.scale;
      y[i] = i < visible ? scaled : lowest;
    }
    const auto value = [y](std::int64_t i) { return y[i]; };
    const float top =
        lanes.fold_run(0, end, lowest, [](float a, float b) { return b > a ? b : a; }, value);
    for (int i = lanes.first; i < end; i += lanes.step) y[i] = ShiftedExp{}(y[i], top);
    const float total = lanes.sum(0, end, value);
    for (int i = lanes.first; i < end; i += lanes.step) y[i] /= total;
    for (int i = end + lanes.first; i < rows.length; i += lanes.step) y[i] = 0;
  }
};

struct SoftmaxOfRowBackward {
  SoftmaxRows rows;
  const float* weights;
  const float* gradient;
  float* out;

  LOCKSTEP_FORMULA void operator()(std::int64_t row, auto lanes) const {
    const float* const y = weights + (row * rows.length);
    const float* const dy = gradient + (row * rows.length);
    float* const dx = out + (row * rows.length);
    const float mean = lanes.sum(0, rows.length, [=](std::int64_t i) { return y[i] * dy[i]; });
    LOCKSTEP_INDEPENDENT
    for (int i = lanes.first; i < rows.length; i += lanes.step)
      dx[i] = y[i] * (dy[i] - mean) * rows.scale;
  }
};

}  // namespace

View softmax(const ConstView& scores, const View& out, const SoftmaxOptions& options) {
  const SoftmaxRows rows(scores.shape(), options);
  for_each_row(out.device(), rows.count,
               SoftmaxOfRow{rows, elements_of(scores), out.data<float>()});
  return out;
}

View softmax_backward(const ConstView& weights, const ConstView& gradient, const View& out,
                      const SoftmaxOptions& options) {
  const SoftmaxRows rows(weights.shape(), options);
  for_each_row(out.device(), rows.count,
               SoftmaxOfRowBackward{rows, elements_of(weights),
                                    gradient_for(weights.shape(), gradient), out.data<float>()});
  return out;
}

LastingView Softmax::forward(const ConstView& input, Context& context) const {
  if (input.shape().axes() < 2) {
    detail::bad_argument("Softmax needs an input of shape [n, ..., scores], not {}",
                         to_string(input.shape()));
  }
  const ConstView output = softmax(input, context.allocate(input.shape()), {});
  context.save(output);
  return output;
}

LastingView Softmax::backward(const ConstView& output_gradient, Context& context) const {
  const ConstView output = context.restore();
  return softmax_backward(output, output_gradient, context.allocate(output.shape()), {});
}

}  // namespace lockstep::nn
