// What the CPU's loops and the GPU's kernels must decide alike.
#pragma once

#include <cmath>
#include <limits>

#include <lockstep/base/shape.h>

#include "base/numbers.h"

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

/// A packed array as [before, length, after], around one axis.
struct Around {
  static Around all(std::int64_t elements) { return {1, elements, 1}; }

  static Around axis(const Shape& shape, int axis) {
    Around around{1, shape[axis], 1};
    for (int other = 0; other < shape.axes(); ++other) {
      if (other < shape.resolve(axis)) around.before *= shape[other];
      if (other > shape.resolve(axis)) around.after *= shape[other];
    }
    return around;
  }

  std::int64_t before;
  std::int64_t length;
  std::int64_t after;
};

}  // namespace lockstep::detail
