// The checks that an operation makes before it gives pointers to a kernel. They throw an Error of
// kind `argument`.
#pragma once

#include <cstdint>
#include <string_view>

#include <lockstep/tensor/view.h>

namespace lockstep {

/// The first element. Throws unless `x` is packed float32, so that a kernel can index it plainly.
inline const float* elements_of(const ConstView& x) { return ConstBuffer(x).data<float>(); }

/// Throws unless both are on one device. An array with no elements is on any device.
void check_same_device(const ConstView& a, const ConstView& b);

/// Throws unless `indices` is int64 [rows] and, if it is on the CPU, all are from 0 up to `limit`.
/// On a GPU, the kernel must check each index itself. `name` says what they count, such as "class".
void check_indices(const ConstView& indices, std::int64_t rows, std::int64_t limit,
                   std::string_view name);

/// Whether any byte belongs to both.
bool share_memory(const ConstView& a, const ConstView& b);

}  // namespace lockstep
