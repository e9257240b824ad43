// One element's conversions, written so that a CPU loop and a kernel can share them.
#pragma once

#include <cmath>
#include <limits>

#include <lockstep/base/detail/kernel.h>
#include <lockstep/base/dtype.h>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace lockstep::detail {

/// A half as a float, and anything else as it is.
template <class T>
LOCKSTEP_FORMULA auto as_number(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
#ifdef __CUDA_ARCH__
    return std::is_same_v<T, Float16> ? __half2float(__ushort_as_half(value.bits))
                                      : __bfloat162float(__ushort_as_bfloat16(value.bits));
#else
    return static_cast<float>(value);
#endif
  }
}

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

/// `number` as a T, unchecked. A half is rounded to the nearest, and an integer toward zero.
template <class T, class Number>
LOCKSTEP_FORMULA T from_number(Number number) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(number);
  } else {
    const auto value = static_cast<float>(number);
#ifdef __CUDA_ARCH__
    T half;
    half.bits = std::is_same_v<T, Float16> ? __half_as_ushort(__float2half_rn(value))
                                           : __bfloat16_as_ushort(__float2bfloat16_rn(value));
    return half;
#else
    return T(value);
#endif
  }
}

/// The type in which a mean of T is added up, since the sum may not fit where the mean does.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t,
                                std::conditional_t<std::is_same_v<T, double>, double, float>>;

}  // namespace lockstep::detail
