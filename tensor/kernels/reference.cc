// The definition of the matrix product. A processor that cannot fuse a multiply-add runs this.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/sum_tree.h"
#include "tensor/kernels/product.h"

namespace lockstep::detail {
namespace {

/// std::fma, which is very slow without the instruction. In double the product is exact, so only
/// the sum is rounded twice. That matters only if the first rounding lands halfway between two
/// floats, and halfway lies elsewhere among the subnormal floats.
float fused_multiply_add(float a, float b, float c) {
  const double sum = (double{a} * b) + c;
  const bool is_halfway = (std::bit_cast<std::uint64_t>(sum) & 0x1FFFFFFF) == 0x10000000;
  if (is_halfway || (std::abs(sum) < 0x1p-126 && sum != 0)) return std::fma(a, b, c);
  return static_cast<float>(sum);
}

// Several elements of a row are computed side by side, each by itself.
using Elements = std::array<float, 16>;

struct Place {
  std::int64_t row;
  Range columns;
};

Elements operator+(Elements left, const Elements& right) {
  for (std::size_t j = 0; j < left.size(); ++j) left[j] += right[j];
  return left;
}

Elements chain(const Product& p, const Place& place, std::int64_t begin, std::int64_t end) {
  Elements sums{};
  for (std::int64_t k = begin; k < end; ++k) {
    const float a = p.is_nested ? p.a.data[p.a_rows.offset(place.row) + p.a_columns.offset(k)]
                                : p.a.at(place.row, k);
    for (std::int64_t j = 0; j < place.columns.size(); ++j)
      sums[j] = fused_multiply_add(a, p.b.at(k, place.columns.begin + j), sums[j]);
  }
  return sums;
}

Elements add_runs(const Product& p, const Place& place, std::int64_t begin, std::int64_t end) {
  Elements total = chain(p, place, begin, std::min(begin + run_length, end));
  for (std::int64_t k = begin + run_length; k < end; k += run_length)
    total = total + chain(p, place, k, std::min(k + run_length, end));
  return total;
}

Elements add_parts(const Product& p, const Place& place, const Range& node) {
  if (node.size() == 1) return add_runs(p, place, p.begin_of(node.begin), p.part_ends[node.begin]);
  const auto [left, right] = halves(node);
  return add_parts(p, place, left) + add_parts(p, place, right);
}

}  // namespace

void multiply_plainly(const Product& p) {
  constexpr std::int64_t width = std::tuple_size_v<Elements>;
  for (std::int64_t first = 0; first < p.n; first += width) {
    const Range columns{first, std::min(first + width, p.n)};
    for (std::int64_t row = 0; row < p.m; ++row) {
      const Elements values = add_parts(p, {row, columns}, {0, p.part_count});
      for (std::int64_t j = 0; j < columns.size(); ++j)
        p.out.at(row, first + j) = p.with_bias(values[j], first + j);
    }
  }
}

}  // namespace lockstep::detail
