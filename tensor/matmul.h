// The forms of `matmul` that layers need.
#pragma once

#include <span>

#include <lockstep/tensor/view.h>

#include "tensor/kernels/product.h"

namespace lockstep::detail {

/// For a kernel. The operands must fit, and have elements. No `ends` means one part.
Product describe_product(const ConstView& a, const ConstView& b, std::span<const std::int64_t> ends,
                         const View& out);

/// k is cut into parts at `ends`, of which the last is k itself. Each part is a product of its own,
/// and the sum tree adds them. There are at most `Product::most_parts`.
View matmul_in_parts(const ConstView& a, const ConstView& b, std::span<const std::int64_t> ends,
                     const View& out);

/// The same for an `a` whose element (i, k) lies `rows.offset(i) + columns.offset(k)` from `first`,
/// on the device of `out`. Only the shapes of `b` and `out` are checked.
View matmul_nested(const float* first, const NestedIndex& rows, const NestedIndex& columns,
                   const ConstView& b, std::span<const std::int64_t> ends, const View& out);

/// On a GPU this is cuBLAS's product, whose bits depend on the GPU and on the library's version.
View matmul_in_any_order(const ConstView& a, const ConstView& b, const View& out);

}  // namespace lockstep::detail
