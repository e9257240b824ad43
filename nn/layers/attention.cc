// For each sequence and head:  weights = softmax(queries keys' / sqrt(head width)), and then
// output = weights values. The products read and write the heads where they lie.
#include <cmath>

#include <lockstep/nn/layers.h>
#include <lockstep/nn/sequence_layers.h>

#include "base/errors.h"
#include "nn/layers/softmax.h"

namespace lockstep::nn {
namespace {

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

SoftmaxOptions options_for(const ConstView& queries) {
  return {.scale = 1 / std::sqrt(static_cast<float>(queries.shape()[-1])), .is_causal = true};
}

}  // namespace

CausalAttention::CausalAttention(std::int64_t heads, float dropout)
    : heads_(heads), dropout_(add_child("dropout", Dropout(dropout))) {
  if (heads < 1) detail::bad_argument("CausalAttention needs at least 1 head, not {}", heads);
}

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
  softmax(matmul(queries, flipped(keys), weights), weights, options_for(queries));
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
  softmax_backward(weights, dropout_.backward(d_scores, context), d_scores, options_for(queries));
  matmul(d_scores, parts.select(0, 1), d_parts.select(0, 0));
  matmul(flipped(d_scores), queries, d_parts.select(0, 1));
  return input_gradient;
}

}  // namespace lockstep::nn
