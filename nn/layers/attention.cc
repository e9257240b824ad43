// Softmax, and CausalAttention, which is a softmax between two products.
#include <cmath>
#include <limits>

#include <lockstep/nn/layers.h>
#include <lockstep/nn/sequence_layers.h>

#include "nn/common.h"

namespace lockstep::nn {
namespace {

/// The rows of scores to take a softmax of, each first multiplied by `scale`.
///
/// In causal attention, each matrix has a row for each of its `queries`, and a column for each key.
/// The queries are the last of those keys, and give no weight to the keys after their own. So with
/// one query, every score counts.
struct SoftmaxRows {
  SoftmaxRows(const Shape& shape, std::int64_t query_count = 1, float factor = 1)
      : length(static_cast<int>(shape[-1])),
        queries(static_cast<int>(query_count)),
        scale(factor),
        count(shape.without(-1).elements()) {
    if (shape[-1] > std::numeric_limits<int>::max() - lane_count)
      detail::bad_argument("a softmax cannot take shape {}", to_string(shape));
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
    // Only the visible scores count, but whole vectors of them are computed. The rest become 0.
    const int visible = rows.length - rows.queries + static_cast<int>(row % rows.queries) + 1;
    const int whole = (visible + lane_count - 1) / lane_count * lane_count;
    const int end = whole < rows.length ? whole : rows.length;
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

/// All are packed, and `out` may be `scores`.
View softmax(const SoftmaxRows& rows, const ConstView& scores, const View& out) {
  for_each_row(out.device(), rows.count,
               SoftmaxOfRow{rows, elements_of(scores), out.data<float>()});
  return out;
}

/// The gradient of the scores, from the `weights` that `softmax` gave. `out` may be `gradient`.
View softmax_backward(const SoftmaxRows& rows, const ConstView& weights, const ConstView& gradient,
                      const View& out) {
  for_each_row(out.device(), rows.count,
               SoftmaxOfRowBackward{rows, elements_of(weights),
                                    gradient_for(weights.shape(), gradient), out.data<float>()});
  return out;
}

/// [n, tokens, parts x width] as [parts, n, heads, tokens, head width].
template <bool Writable>
BasicView<Writable> by_head(const BasicView<Writable>& x, std::int64_t parts, std::int64_t heads) {
  const Shape& shape = x.shape();
  return x.reshape({shape[0], shape[1], parts, heads, shape[2] / parts / heads})
      .transpose(1, 3)
      .transpose(0, 2)
      .transpose(1, 2);
}

ConstView flipped(const ConstView& matrices) { return matrices.transpose(-1, -2); }

SoftmaxRows causal_rows(const ConstView& queries, const ConstView& weights) {
  const Shape& shape = queries.shape();
  return {weights.shape(), shape[-2], 1 / std::sqrt(static_cast<float>(shape[-1]))};
}

}  // namespace

LastingView Softmax::forward(const ConstView& input, Context& context) const {
  if (input.shape().axes() < 2) {
    detail::bad_argument("Softmax needs an input of shape [n, ..., scores], not {}",
                         to_string(input.shape()));
  }
  const ConstView output = softmax({input.shape()}, input, context.allocate(input.shape()));
  context.save(output);
  return output;
}

LastingView Softmax::backward(const ConstView& output_gradient, Context& context) const {
  const ConstView output = context.restore();
  return softmax_backward({output.shape()}, output, output_gradient,
                          context.allocate(output.shape()));
}

CausalAttention::CausalAttention(std::int64_t heads, float dropout)
    : heads_(heads), dropout_(add_child("dropout", Dropout(dropout))) {
  if (heads < 1) detail::bad_argument("CausalAttention needs at least 1 head, not {}", heads);
}

// For each sequence and head:  weights = softmax(queries keys' / sqrt(head width)), and then
// output = weights values. The products read and write the heads where they lie.
LastingView CausalAttention::forward(const ConstView& input, Context& context) const {
  const Shape& shape = input.shape();
  if (shape.axes() != 3 || shape[2] == 0 || shape[2] % (3 * heads_) != 0) {
    detail::bad_argument(
        "CausalAttention needs an input of shape [n, tokens, 3 x width], with a width that its {} "
        "heads divide, not {}",
        heads_, to_string(shape));
  }
  const ConstView parts = by_head(input, 3, heads_);
  const ConstView queries = parts.select(0, 0);
  ConstView keys = parts.select(0, 1);
  ConstView values = parts.select(0, 2);
  if (AttentionCache* cache = context.pass().cache) {
    // The cache counts sequences and then tokens, on the first two axes.
    const ConstView latest = parts.slice(0, 1, 3).transpose(0, 1).transpose(1, 3);
    const ConstView all = cache->extend(*this, latest).transpose(1, 3);
    keys = all.select(1, 0);
    values = all.select(1, 1);
  }
  const View weights = context.allocate(queries.shape().with(-1, keys.shape()[-2]));
  softmax(causal_rows(queries, weights), matmul(queries, flipped(keys), weights), weights);
  const ConstView kept = dropout_.forward(weights, context);
  const View output = context.allocate(shape.with(2, shape[2] / 3));
  matmul(kept, values, by_head(output, 1, heads_).select(0, 0));
  for (const ConstView& needed : {input, ConstView(weights), kept}) context.save(needed);
  return output;
}

LastingView CausalAttention::backward(const ConstView& output_gradient, Context& context) const {
  const ConstView kept = context.restore();
  const ConstView weights = context.restore();
  const ConstView input = context.restore();
  const View input_gradient = context.allocate(input.shape());
  const ConstView parts = by_head(input, 3, heads_);
  const View d_parts = by_head(input_gradient, 3, heads_);
  const ConstView queries = parts.select(0, 0);
  const ConstView d_output = by_head(output_gradient, 1, heads_).select(0, 0);

  matmul(flipped(kept), d_output, d_parts.select(0, 2));
  const View d_scores = context.allocate(weights.shape());
  matmul(d_output, flipped(parts.select(0, 2)), d_scores);
  softmax_backward(causal_rows(queries, weights), weights, dropout_.backward(d_scores, context),
                   d_scores);
  matmul(d_scores, parts.select(0, 1), d_parts.select(0, 0));
  matmul(flipped(d_scores), queries, d_parts.select(0, 1));
  return input_gradient;
}

}  // namespace lockstep::nn
