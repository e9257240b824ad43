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

/// The dtype in which to add up a mean. Narrow types are widened, since the sum may not fit where
/// the mean does.
DType dtype_for_mean(DType dtype);

/// Copies `in` to `wide`, whose dtype is `dtype_for_mean(in.dtype())`.
void widen(const ConstBuffer& in, const Buffer& wide);

/// out[i] = sum[i] / count, where `sum` has the dtype `dtype_for_mean(out.dtype())`.
void divide(const ConstBuffer& sum, int count, const Buffer& out);

/// Reduces one term from each of at least two members, in the order given. `out` may be a term.
void reduce_terms(std::span<const std::byte* const> terms, DType dtype, ReduceOp op,
                  std::span<std::byte> out);

}  // namespace lockstep::detail
