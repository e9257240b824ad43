// The softmax of each row, which attention uses too.
#pragma once

#include <lockstep/tensor/view.h>

namespace lockstep::nn {

/// The rows of scores to take a softmax of, each first multiplied by `scale`.
///
/// In causal attention, each matrix has a row for each of its `queries`, and a column for each key.
/// The queries are the last of those keys, and give no weight to the keys after their own. So with
/// one query, every score counts. What the arrays hold for the other keys is ignored.
struct SoftmaxRows {
  std::int64_t queries = 1;
  float scale = 1;

  /// All are packed, and `out` may be `scores`.
  View forward(const ConstView& scores, const View& out) const;

  /// The gradient of the scores, from the `weights` that `forward` gave. `out` may be `gradient`.
  View backward(const ConstView& weights, const ConstView& gradient, const View& out) const;
};

}  // namespace lockstep::nn
