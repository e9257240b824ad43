// Reductions of packed arrays, on either device. On a GPU they only queue their work.
#pragma once

#include <lockstep/base/buffer.h>

#include "tensor/kernels/rules.h"

namespace lockstep::detail {

enum class Fold : std::uint8_t { sum, norm, min, max };

/// `out` is [before, after].
void fold(Fold kind, const float* in, const Around& around, float* out, Device device);

/// The position of the first largest element of each line, or of its first NaN.
void find_largest(const float* in, const Around& around, std::int64_t* out, Device device);

}  // namespace lockstep::detail
