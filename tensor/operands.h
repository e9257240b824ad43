#pragma once

#include <lockstep/tensor/view.h>

#include "base/errors.h"

namespace lockstep::detail {

/// An array with no elements is on any device.
inline void check_same_device(const ConstView& a, const ConstView& b) {
  if (a.device() == b.device() || a.elements() == 0 || b.elements() == 0) return;
  bad_argument("an operand of shape {} is on {}, but one of shape {} is on {}; move one with to()",
               to_string(a.shape()), to_string(a.device()), to_string(b.shape()),
               to_string(b.device()));
}

/// Throws unless `indices` is int64 [rows] and, if it is on the CPU, all are from 0 up to `limit`.
/// `name` says what they count, such as "class".
void check_indices(const ConstView& indices, std::int64_t rows, std::int64_t limit,
                   std::string_view name);

/// Whether any byte belongs to both.
bool share_memory(const ConstView& a, const ConstView& b);

}  // namespace lockstep::detail
