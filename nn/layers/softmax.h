// The softmax of each row, as Softmax and CausalAttention need it.
#pragma once

#include <lockstep/tensor/view.h>

namespace lockstep::nn {

struct SoftmaxOptions {
  float scale = 1;  ///< The scores are first multiplied by it.

  /// The last two axes are queries and keys, and the queries are the last of those keys. A query
  /// then gives no weight to the keys after its own.
  bool is_causal = false;
};

/// All are packed, and `out` may be `scores`.
View softmax(const ConstView& scores, const View& out, const SoftmaxOptions& options);

/// The gradient of the scores, from the `weights` that `softmax` gave. `out` may be their
/// `gradient`.
View softmax_backward(const ConstView& weights, const ConstView& gradient, const View& out,
                      const SoftmaxOptions& options);

}  // namespace lockstep::nn
