// Elementary functions that give the same bits on every processor and GPU, which those of the C
// library do not. A formula that uses these in their place keeps its digest everywhere.
//
// Each is a fixed sequence of additions, multiplications and divisions, so this file is their
// definition, and to change it is to change `arithmetic_version`. Compile their callers with
// `lockstep_formulas` in CMake, which keeps the compiler from fusing any two of those operations.
//
// Each function's largest error over all floats is given in ulp. One ulp, a unit in the last place,
// is the distance between two neighbouring floats at the exact result.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>

#include <lockstep/base/detail/kernel.h>

// They are always inlined, so that a loop over them can use vectors.
#define LOCKSTEP_INLINE_FORMULA [[gnu::always_inline]] LOCKSTEP_FORMULA inline

namespace lockstep {

/// The version of docs/arithmetic.md. Under one version, a command has one digest on every machine.
inline constexpr int arithmetic_version = 1;

namespace detail {

/// Products and sums add their terms in runs of at most this length, which bounds their error.
inline constexpr std::int64_t run_length = 256;

/// first + x (second + x (third + ...)).
template <class... Rest>
LOCKSTEP_INLINE_FORMULA float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + (x * polynomial(x, rest...));
  }
}

LOCKSTEP_INLINE_FORMULA std::uint32_t bits_of(float x) { return std::bit_cast<std::uint32_t>(x); }
LOCKSTEP_INLINE_FORMULA float with_bits(std::uint32_t bits) { return std::bit_cast<float>(bits); }
LOCKSTEP_INLINE_FORMULA float magnitude_of(float x) { return with_bits(bits_of(x) & 0x7FFFFFFF); }
LOCKSTEP_INLINE_FORMULA float with_sign_of(float x, float magnitude) {
  return with_bits(bits_of(magnitude) | (bits_of(x) & 0x80000000));
}

// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
inline constexpr float ln2_high = 0x1.62e4p-1F;
inline constexpr float ln2_low = 0x1.7f7d1cp-20F;

/// cos(x - quarter_turns pi/2), by the Taylor series around the nearest multiple of pi/2.
LOCKSTEP_INLINE_FORMULA double shifted_cosine(double x, std::uint64_t quarter_turns) {
  const double rounded = (x * 0x1.45f306dc9c883p-1) + 0x1.8p52;  // Its last bits hold the multiple.
  const double n = rounded - 0x1.8p52;
  const double r = ((x - (n * 0x1.921fb54p0)) - (n * 0x1.10b461p-30)) - (n * 0x1.a62633145c06ep-58);
  const std::uint64_t quarter = (std::bit_cast<std::uint64_t>(rounded) - quarter_turns) % 4;
  const auto odd = static_cast<double>(quarter % 2);  // Then it is the sine's series.
  double series = 1;
  for (int i = 16; i > 0; i -= 2) series = 1 - (series * (r * r) / ((i + odd - 1) * (i + odd)));
  const double value = quarter % 2 == 1 ? series * r : series;
  return quarter == 1 || quarter == 2 ? -value : value;
}

}  // namespace detail

namespace math {

/// Within 1 ulp. It is 0 where the result would be subnormal, since processors are slow on those.
LOCKSTEP_INLINE_FORMULA float exp(float x) {
  using namespace detail;
  constexpr float lowest = -87.33654F;
  const float bounded = x < lowest ? 0 : x > 89 ? 89 : x;
  // x = n ln 2 + r. Adding this constant rounds n to a whole number, which the last bits then hold.
  const float rounded = (bounded * 1.442695F) + 0x1.8p23F;
  const float n = rounded - 0x1.8p23F;
  const float r = (bounded - (n * ln2_high)) - (n * ln2_low);
  const float rest =
      polynomial(r, 0.49999994F, 0.16666521F, 0.04166828F, 0.0083686905F, 0.0013819513F);
  const float exp_r = 1 + (r + ((r * r) * rest));
  // 2^n is applied in two halves, since 2^128 is no float.
  const std::uint32_t exponents = bits_of(rounded) - bits_of(0x1.8p23F) + 254;
  const std::uint32_t half = exponents / 2;
  return x < lowest ? 0 : (exp_r * with_bits(half << 23)) * with_bits((exponents - half) << 23);
}

/// The natural logarithm, within 0.9 ulp.
LOCKSTEP_INLINE_FORMULA float log(float x) {
  using namespace detail;
  using Limits = std::numeric_limits<float>;
  const bool is_subnormal = x < Limits::min();
  // x = 2^n (1 + f), with 1 + f from sqrt(1/2) up to sqrt(2).
  constexpr std::uint32_t sqrt_half = 0x3F3504F3;
  const std::uint32_t above = bits_of(x * (is_subnormal ? 0x1p23F : 1)) - sqrt_half;
  const float n =
      static_cast<float>(static_cast<std::int32_t>(above) >> 23) - (is_subnormal ? 23.0F : 0.0F);
  const float f = with_bits((above & 0x7FFFFF) + sqrt_half) - 1;
  // log(1 + f) = 2 atanh(s), arranged so that the largest term, f, is not rounded.
  const float s = f / (2 + f);
  const float rest = (s * s) * polynomial(s * s, 0.66666776F, 0.39977577F, 0.29871053F);
  const float half_square = (0.5F * f) * f;
  const float small_terms = half_square - ((s * (half_square + rest)) + (n * ln2_low));
  const float result = (n * ln2_high) + (f - small_terms);
  const float at_most_zero = x == 0 ? -Limits::infinity() : Limits::quiet_NaN();
  return x > Limits::max() ? x : x > 0 ? result : at_most_zero;
}

/// Within 1.4 ulp.
LOCKSTEP_INLINE_FORMULA float tanh(float x) {
  using namespace detail;
  const float a = magnitude_of(x);
  const float rest =
      polynomial(a * a, -0.33333284F, 0.13331485F, -0.05374299F, 0.02064901F, -0.005715355F);
  const float near_zero = a + (a * ((a * a) * rest));
  const float further = 1 - (2 / (exp(a > 10 ? 20 : 2 * a) + 1));
  return with_sign_of(x, a < 0.625F ? near_zero : further);
}

/// The error function, within 1.4 ulp.
LOCKSTEP_INLINE_FORMULA float erf(float x) {
  using namespace detail;
  const float a = magnitude_of(x);
  const float near_zero =
      a + (a * polynomial(a * a, 0.12837917F, -0.37612626F, 0.11283579F, -0.026853347F,
                          0.005187162F, -0.0007997853F, 7.806903e-05F));
  const float further =
      1 - exp(polynomial(a > 4 ? 3 : a - 1, -1.8496056F, -2.6389627F, -0.8431724F, -0.041262165F,
                         0.00945244F, -0.0014806791F, 8.99248e-05F));
  return with_sign_of(x, a < 1 ? near_zero : further);
}

/// Of a float or a double, computed in double. For angles within 10^8 of 0, a float's result is
/// within 0.51 ulp. Larger angles lose digits.
template <std::floating_point Real>
LOCKSTEP_INLINE_FORMULA Real cos(Real x) {
  return static_cast<Real>(detail::shifted_cosine(x, 0));
}
template <std::floating_point Real>
LOCKSTEP_INLINE_FORMULA Real sin(Real x) {
  return static_cast<Real>(detail::shifted_cosine(x, 1));
}

/// x to the power of a whole number, by repeated squaring in double. For any other power y, write
/// exp(y * log(x)).
template <std::floating_point Real, std::integral Whole>
LOCKSTEP_INLINE_FORMULA Real pow(Real x, Whole n) {
  double result = 1;
  double square = x;
  for (Whole left = n; left != 0; left /= 2, square *= square) {
    if (left % 2 != 0) result *= square;
  }
  return static_cast<Real>(n > 0 ? result : 1 / result);
}

}  // namespace math
}  // namespace lockstep

#undef LOCKSTEP_INLINE_FORMULA
