#pragma once

#include <lockstep/tensor/view.h>

namespace lockstep::detail {

/// Whether any byte belongs to both.
bool share_memory(const ConstView& a, const ConstView& b);

}  // namespace lockstep::detail
