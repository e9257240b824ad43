// Helpers for tests that look into tensors.
#pragma once

#include <cstdint>
#include <vector>

#include <gmock/gmock.h>

#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/random.h>

namespace lockstep::testing {

/// The elements in row-major order.
inline std::vector<double> values_of(const ConstView& x) {
  const Tensor doubles = cast(to(x, Device::cpu), DType::float64);
  return {doubles.data<double>(), doubles.data<double>() + doubles.elements()};
}

inline auto near(const std::vector<double>& expected, double tolerance) {
  return ::testing::Pointwise(::testing::DoubleNear(tolerance), expected);
}

inline Tensor random_tensor(const Shape& shape, std::uint64_t seed) {
  Tensor x = Tensor::empty(shape);
  RandomStream{seed}.normal(x);
  return x;
}

}  // namespace lockstep::testing
