// Formulas that several layers and losses share.
#pragma once

#include <cmath>

#include <lockstep/tensor/elementwise.h>
#include <lockstep/tensor/math.h>

namespace lockstep::nn {

/// Processors are about a hundred times slower on subnormal numbers. So what would otherwise fade
/// into them, or have products that do, becomes 0 well before.
LOCKSTEP_FORMULA inline float zero_below(float limit, float x) {
  return std::abs(x) < limit ? 0 : x;
}

struct Sum {
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return a + b; }
};

/// A term of a softmax. With the largest score subtracted, exp cannot overflow.
struct ShiftedExp {
  LOCKSTEP_FORMULA float operator()(float score, float top) const {
    return zero_below(0x1p-50F, math::exp(score - top));
  }
};

struct SquaredDifference {
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return (a - b) * (a - b); }
};

}  // namespace lockstep::nn
