// Formulas that several layers and losses share.
#pragma once

#include <cmath>

#include <lockstep/tensor/elementwise.h>

namespace lockstep::nn {

/// Processors are about a hundred times slower on subnormal numbers. So what would otherwise fade
/// into them, or have products that do, becomes 0 well before.
LOCKSTEP_FORMULA inline float zero_below(float limit, float x) {
  return std::abs(x) < limit ? 0 : x;
}

struct Product {
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return a * b; }
};

struct SquaredDifference {
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return (a - b) * (a - b); }
};

}  // namespace lockstep::nn
