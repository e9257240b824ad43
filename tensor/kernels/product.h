// The matrix product, as docs/arithmetic.md defines it. reference.cc is that definition in plain
// loops, and the kernels in cpu/ and cuda/ give the same bits.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include <lockstep/base/detail/vectorised.h>
#include <lockstep/tensor/math.h>
#include <lockstep/tensor/matmul.h>

namespace lockstep::detail {

template <class Float>
struct Strided {
  Float* data;
  std::int64_t row_stride;
  std::int64_t column_stride;

  LOCKSTEP_FORMULA Float& at(std::int64_t row, std::int64_t column) const {
    return data[(row * row_stride) + (column * column_stride)];
  }
  Strided from(std::int64_t row, std::int64_t column) const {
    return {&at(row, column), row_stride, column_stride};
  }
  Strided transposed() const { return {data, column_stride, row_stride}; }
};

using Matrix = Strided<const float>;

/// The term k of element (i, j) matters only if `of_i i + of_j j + of_k k <= limit`. Each factor is
/// -1, 0 or 1.
struct Band {
  std::int64_t of_i = 0;
  std::int64_t of_j = 0;
  std::int64_t of_k = 0;
  std::int64_t limit = 0;

  Band transposed() const { return {of_j, of_i, of_k, limit}; }
};

/// out[m, n] = a[m, k] b[k, n]. No length is 0, and what `out` held is ignored.
///
/// k is cut into parts, one for each micro-batch in a weight's gradient. Each part is a product of
/// its own, and the sum tree adds them. A kernel does that with a stack: it pushes a part's value,
/// and then replaces the top two values by their sum, `additions` times.
struct Product {
  static constexpr int most_waiting = 3;  ///< Values on the stack while a part is computed.

  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Matrix a;
  Matrix b;
  Strided<float> out;
  std::int64_t part_count;
  std::array<std::int64_t, MatmulOptions::most_parts> part_ends;  ///< A part may be empty.
  std::array<std::int64_t, MatmulOptions::most_parts> additions;

  /// If set, `bias[j]` is added to each finished element of column j. That saves a pass over `out`.
  const float* bias = nullptr;

  /// If set, `a` is a NestedMatrix. These two then say where its elements are, not its strides.
  bool is_nested = false;
  NestedIndex a_rows{};
  NestedIndex a_columns{};

  /// See `MatmulOptions::sparse`. Adding +0, in place of a bias, is what makes every zero +0.
  using Factor = MatmulOptions::Factor;
  Factor sparse = Factor::neither;

  Band band{};  ///< From `MatmulOptions::triangle`.

  LOCKSTEP_FORMULA float with_bias(float value, std::int64_t column) const {
    if (sparse != Factor::neither) return value + 0.0F;
    return bias == nullptr ? value : value + bias[column];
  }
  LOCKSTEP_FORMULA std::int64_t begin_of(std::int64_t part) const {
    return part == 0 ? 0 : part_ends[part - 1];
  }
};

/// The operands must fit, and have elements. With no `ends`, k is one part.
Product describe_product(const ConstView& a, const ConstView& b, std::span<const std::int64_t> ends,
                         const View& out);

/// The processor must have those vectors. With `none`, it calls `multiply_plainly`.
void multiply_on_cpu(const Product& product, VectorSet vectors);
void multiply_plainly(const Product& product);

}  // namespace lockstep::detail
