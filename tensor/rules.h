// What the CPU's loops and the GPU's kernels must decide alike.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "comm/numbers.h"

namespace lockstep::detail {

/// Whether `number`, rounded toward zero if To is an integer, can be held by To.
template <class To, class Number>
LOCKSTEP_FORMULA bool fits([[maybe_unused]] Number number) {
  if constexpr (!std::is_integral_v<To>) {
    return true;
  } else if constexpr (std::is_integral_v<Number>) {
    return std::int64_t{static_cast<To>(number)} == std::int64_t{number};
  } else {
    const double whole = std::trunc(number);
    return whole >= static_cast<double>(std::numeric_limits<To>::min()) &&
           whole < static_cast<double>(std::numeric_limits<To>::max()) + 1;
  }
}

/// The larger or the smaller, or NaN if either is.
template <bool Largest>
LOCKSTEP_FORMULA float extreme_of(float a, float b) {
  return (Largest ? a > b : a < b) || std::isnan(a) ? a : b;
}

/// The position of the first largest of `length` elements, or of the first NaN.
LOCKSTEP_FORMULA inline std::int64_t position_of_largest(const float* first, std::int64_t length,
                                                         std::int64_t stride) {
  std::int64_t best = 0;
  for (std::int64_t i = 1; i < length; ++i) {
    const float leader = first[best * stride];
    if (!std::isnan(leader) && !(first[i * stride] <= leader)) best = i;
  }
  return best;
}

}  // namespace lockstep::detail
