// The forms of `matmul` that layers need.
#pragma once

#include <optional>
#include <span>

#include <lockstep/tensor/view.h>

#include "tensor/kernels/product.h"

namespace lockstep::detail {

/// For a kernel. The operands must fit, and have elements. No `ends` means one part.
Product describe_product(const ConstView& a, const ConstView& b, std::span<const std::int64_t> ends,
                         const View& out);

/// What a layer may ask of a product, beyond `matmul`.
struct ProductOptions {
  /// k is cut into parts here, and the last end is k itself. Each part is a product of its own, and
  /// the sum tree adds them. There are at most `Product::most_parts`.
  std::span<const std::int64_t> ends;

  /// Packed, with a value to add to each column.
  std::optional<ConstView> bias;

  /// On a GPU, allows cuBLAS, whose bits depend on the GPU and on the library's version.
  bool any_order = false;

  /// For a product with no bias. See `Product::sparse`.
  Product::Factor sparse = Product::Factor::neither;
};

View matmul_with(const ConstView& a, const ConstView& b, const ProductOptions& options,
                 const View& out);

/// The same for an `a` whose element (i, k) lies `rows.offset(i) + columns.offset(k)` from `first`,
/// on the device of `out`. Nothing checks that it is there.
View matmul_nested(const float* first, const NestedIndex& rows, const NestedIndex& columns,
                   const ConstView& b, const ProductOptions& options, const View& out);

}  // namespace lockstep::detail
