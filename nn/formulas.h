// Formulas that several layers and losses share.
#pragma once

#include <lockstep/tensor/elementwise.h>

namespace lockstep::nn {

struct Product {
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return a * b; }
};

struct SquaredDifference {
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return (a - b) * (a - b); }
};

}  // namespace lockstep::nn
