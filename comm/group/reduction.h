// The arithmetic of ReduceOp in host memory, for every CPU backend.
#pragma once

#include <cstddef>
#include <span>

#include <lockstep/comm/group.h>

namespace lockstep::detail {

/// out[i] = a[i] op b[i], where `out` may be `a` or `b`.
using Combiner = void (*)(void* out, const void* a, const void* b, std::size_t elements);

/// For `mean` this is the sum, which `divide` then finishes.
Combiner combiner_for(DType dtype, ReduceOp op);

/// The dtype in which to combine terms. For a mean, narrow types are widened, since the sum may not
/// fit where the mean does.
DType dtype_for_terms(DType dtype, ReduceOp op);

/// Copies `in` to `terms`, which has such a dtype, unless they are the same memory.
void copy_terms(const ConstBuffer& in, const Buffer& terms);

/// out[i] = sum[i] / count, where `sum` has the dtype of a mean's terms.
void divide(const ConstBuffer& sum, int count, const Buffer& out);

/// Reduces one term from each of at least two members, in the order given. `out` may be a term.
void reduce_terms(std::span<const std::byte* const> terms, DType dtype, ReduceOp op,
                  std::span<std::byte> out);

}  // namespace lockstep::detail
