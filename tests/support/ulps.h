// The elementary functions beside the C library's in double precision.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include <lockstep/tensor/math.h>

namespace lockstep::testing {

struct ElementaryFunction {
  const char* name;
  float (*ours)(float);
  double (*exact)(double);
  float from;
  float to;
  double promised_ulps;

  /// Over every `step`-th float from `from` to `to`.
  double worst_ulps(std::uint32_t step) const {
    double worst = 0;
    for (std::uint64_t bits = 0; bits >> 32 == 0; bits += step) {
      const auto x = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
      if (!(x >= from && x <= to)) continue;
      const double right = exact(x);
      // 2^-23 times the power of two below it, and at least the spacing of subnormal floats.
      const auto exponent = std::bit_cast<std::uint64_t>(right) & (std::uint64_t{0x7FF} << 52);
      const double ulp = std::max(std::bit_cast<double>(exponent) * 0x1p-23, 0x1p-149);
      const double error = std::abs(ours(x) - right) / ulp;
      worst = std::isnan(error) ? 1e9 : std::max(worst, error);
    }
    return worst;
  }
};

// The odd and even functions treat -x exactly as x, so only one sign is measured.
inline constexpr std::array<ElementaryFunction, 6> elementary_functions{{
    {"exp", math::exp, std::exp, -87.33654F, 88.72283F, 1},
    {"log", math::log, std::log, 0x1p-149F, 0x1.fffffep127F, 0.9},
    {"tanh", math::tanh, std::tanh, 0, 0x1.fffffep127F, 1.4},
    {"erf", math::erf, std::erf, 0, 0x1.fffffep127F, 1.4},
    {"cos", math::cos<float>, std::cos, 0, 1e8F, 0.51},
    {"sin", math::sin<float>, std::sin, 0, 1e8F, 0.51},
}};

}  // namespace lockstep::testing
