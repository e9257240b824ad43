// What the operations on Values share. An operation checks its inputs, computes its result in the
// tape's arena, and records a function for the backward pass.
#pragma once

#include "nn/common.h"
#include "nn/tape/tape.h"

namespace lockstep::nn {

using detail::Step;
using detail::Tape;

/// Such as "[n, 3]", where n stands for the samples.
std::string describe(const Value& x);

/// For an operation on the tokens of `x`, which a cache would hide. Throws if the pass has one.
void refuse_cache(const Value& x, std::string_view operation);

/// Throws if `axis` of `x` counts samples, or tokens that a cache hides. `operation` is what would
/// be done along it.
void refuse_sample_axis(const Value& x, int axis, std::string_view operation);

/// The same, and also if that axis is cut into slices.
void refuse_divided_axis(const Value& x, int axis, std::string_view operation);

/// Throws if `x` is sliced in any other way than by its heads, in [n, tokens, heads, width].
void check_slices_are_heads(const Value& x, std::string_view operation);

/// `x` is to be broadcast to a result with that many axes, and that many rows of samples. Throws if
/// that would move its samples, repeat them, or give each a row of its own from `x`.
void check_broadcast(const Value& x, int axes, std::int64_t rows, std::string_view operation);

inline ConstView flipped(const ConstView& matrices) { return matrices.transpose(-1, -2); }

/// The position of the first token of `x`. A cache holds only sequences that have samples.
inline std::int64_t first_position(const Value& x) {
  const AttentionCache* const cache = Tape::current().pass().cache;
  return cache != nullptr && Tape::current().has_samples(x) ? cache->length() : 0;
}

/// Causal `attention` on [n, tokens, 3, heads, width], with the random numbers of `dropout_layer`.
/// It writes the three gradients side by side, which saves adding them up.
Value attention_of_parts(const Value& parts, float dropout, const Layer& dropout_layer);

}  // namespace lockstep::nn
