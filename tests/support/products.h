// Products that try a kernel's every path, to be compared with the reference bit for bit.
#pragma once

#include <algorithm>
#include <functional>
#include <random>

#include "tensor/kernels/product.h"
#include "tests/support/values.h"

namespace lockstep::testing {

struct ProductCase {
  std::int64_t m;
  std::int64_t k;
  std::int64_t n;
  std::vector<std::int64_t> ends;
  int layouts = 0;  ///< Of a, b and out, as three digits in base 4.
  float scale = 1;  ///< Of a. A tiny one gives subnormal numbers, and zeros of both signs.

  /// The hash of the whole output's memory, so that a write outside the output shows too.
  std::string hash_on(Device device) const {
    std::array<Tensor, 3> room;
    const auto matrix = [&](int which, std::int64_t rows, std::int64_t columns) {
      const int layout = layouts >> (2 * which) & 3;
      const std::array<Shape, 4> shapes{
          {{rows, columns}, {columns, rows}, {rows, columns + 3}, {rows, columns, 2}}};
      room[which] = (random_tensor(shapes.at(layout), which) * (which == 0 ? scale : 1)).to(device);
      if (layout == 1) return room[which].transpose();
      return layout == 3 ? room[which].select(2, 1) : room[which].slice(1, 0, columns);
    };
    multiply(matrix(0, m, k), matrix(1, k, n), ends, matrix(2, m, n));
    return fingerprint(room[2]);
  }

  std::function<void(const ConstView&, const ConstView&, std::span<const std::int64_t>,
                     const View&)>
      multiply = [](const ConstView& a, const ConstView& b, auto parts, const View& out) {
        matmul(a, b, out, {.ends = parts});
      };
};

/// Every combination of layouts, with lengths around those of tiles, panels and runs.
inline std::vector<ProductCase> product_cases() {
  std::mt19937 random(1);
  const auto one_of = [&](std::initializer_list<std::int64_t> lengths) {
    return lengths.begin()[random() % lengths.size()];
  };
  std::vector<ProductCase> cases;
  for (int i = 0; i < 192; ++i) {
    ProductCase one{one_of({1, 2, 5, 6, 8, 16, 33, 55}),
                    one_of({1, 3, 16, 37, 256, 257, 600}),
                    one_of({1, 7, 16, 32, 48, 65, 80}),
                    {},
                    i % 64};
    for (int part = i % 8; part > 0; --part)
      one.ends.push_back(static_cast<std::int64_t>(random() % (one.k + 1)));
    one.ends.push_back(one.k);
    std::ranges::sort(one.ends);
    if (i % 11 == 0 && one.k < 256) one.scale = 0x1p-148F;
    cases.push_back(one);
  }
  cases.push_back({7, 2500, 20, {300, 600, 900, 1200, 1500, 1800, 2100, 2500}});  // A full stack.
  cases.push_back({5, 4200, 20, {4200}, 22});
  return cases;
}

}  // namespace lockstep::testing
