// Formulas that several layers and losses share.
#pragma once

#include <cmath>
#include <functional>

#include <lockstep/tensor/elementwise.h>
#include <lockstep/tensor/math.h>

namespace lockstep::nn {

/// Processors are about a hundred times slower on subnormal numbers. So a value that is shrinking
/// toward them is set to 0 early, before it or its products become subnormal.
LOCKSTEP_FORMULA inline float zero_below(float limit, float x) {
  return std::abs(x) < limit ? 0 : x;
}

struct Sum : std::plus<> {};

/// A term of a softmax. With the largest score subtracted, exp cannot overflow.
struct ShiftedExp {
  LOCKSTEP_FORMULA float operator()(float score, float top) const {
    return zero_below(0x1p-50F, math::exp(score - top));
  }
};

}  // namespace lockstep::nn
