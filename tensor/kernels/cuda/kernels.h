// The operations that are more than a `map`, on the GPU. Their arguments have been checked, and
// they only queue their work.
#pragma once

#include <lockstep/tensor/elementwise.h>

#include "tensor/kernels/product.h"

namespace lockstep::detail::gpu {

/// `walk` is over `out` and then `in`.
void convert(const Walk& walk, const View& out, const ConstView& in);

/// `value` is one element of that dtype, on the host.
void fill(const View& out, const ConstView& value);

/// `indices` may be on either device. Those on the GPU have not been checked.
void take_rows(const ConstView& in, const ConstView& indices, const View& out);
void one_hot(const ConstView& labels, const View& out);

/// How a product is shared among blocks of threads. Every plan gives the same bits.
struct Plan {
  enum class Tile : std::uint8_t { large, medium, small };

  /// Blocks may share one tile's k as well. A second launch then adds up their pieces.
  enum class Split : std::uint8_t { none, by_part, by_run };

  Tile tile;
  Split split;
};

/// `count` products like the `first`. `batch` says where each one's `out`, `a` and `b` start.
void multiply(const Product& first, const Walk& batch, std::int64_t count);

/// The same, by a given plan. Returns false, and does nothing, if the plan does not suit them.
bool multiply_by(const Plan& plan, const Product& first, const Walk& batch, std::int64_t count);

/// A product of one part, in an order of cuBLAS's own. Returns false, and does nothing, if cuBLAS
/// cannot take the matrices' layouts.
bool multiply_with_cublas(const Product& product);

}  // namespace lockstep::detail::gpu
