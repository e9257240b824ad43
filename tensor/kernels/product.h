// The matrix product, as docs/arithmetic.md defines it. reference.cc is that definition in plain
// loops, and the kernels in cpu/ and cuda/ give the same bits.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include <lockstep/base/detail/kernel.h>

namespace lockstep::detail {

/// A chain of fused multiply-adds is at most this long, which bounds its error.
inline constexpr std::int64_t run_length = 256;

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

/// An index that counts through three axes of an array, the last one fastest.
struct NestedIndex {
  std::array<std::uint32_t, 3> lengths;
  std::array<std::int64_t, 3> strides;

  std::int64_t count() const { return std::int64_t{lengths[0]} * lengths[1] * lengths[2]; }
  LOCKSTEP_FORMULA std::int64_t offset(std::int64_t index) const {
    const auto i = static_cast<std::uint32_t>(index);  // A GPU is slow to divide 64 bits.
    return (i / lengths[2] / lengths[1] * strides[0]) + (i / lengths[2] % lengths[1] * strides[1]) +
           (i % lengths[2] * strides[2]);
  }
};

/// out[m, n] = a[m, k] b[k, n]. No length is 0, and what `out` held is ignored.
///
/// k is cut into parts, one for each micro-batch in a weight's gradient. Each part is a product of
/// its own, and the sum tree adds them. A kernel does that with a stack: it pushes a part's value,
/// and then replaces the top two values by their sum, `additions` times.
struct Product {
  static constexpr int most_parts = 8;
  static constexpr int most_waiting = 3;  ///< Values on the stack while a part is computed.

  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Matrix a;
  Matrix b;
  Strided<float> out;
  std::int64_t part_count;
  std::array<std::int64_t, most_parts> part_ends;  ///< A part may be empty.
  std::array<std::int64_t, most_parts> additions;

  /// If set, `bias[j]` is added to each finished element of column j. That saves a pass over `out`.
  const float* bias = nullptr;

  /// If set, these two say where the elements of `a` are, and its strides do not. A convolution's
  /// `a` has a row for each patch of an image, and this lets it read the patches where they lie.
  bool is_nested = false;
  NestedIndex a_rows{};
  NestedIndex a_columns{};

  /// A factor that may be mostly zeros, whose terms a kernel is free to leave out. With finite
  /// numbers that could change only the sign of a zero, so +0 takes the place of the bias.
  enum class Factor : std::uint8_t { neither, a, b };
  Factor sparse = Factor::neither;

  LOCKSTEP_FORMULA float with_bias(float value, std::int64_t column) const {
    if (sparse != Factor::neither) return value + 0.0F;
    return bias == nullptr ? value : value + bias[column];
  }
  LOCKSTEP_FORMULA std::int64_t begin_of(std::int64_t part) const {
    return part == 0 ? 0 : part_ends[part - 1];
  }

  /// Another product of a batch, whose `out`, `a` and `b` start this much further on.
  Product moved_by(const std::array<std::int64_t, 3>& offsets) const {
    Product moved = *this;
    moved.out.data += offsets[0];
    moved.a.data += offsets[1];
    moved.b.data += offsets[2];
    return moved;
  }
};

/// A way to compute products on the calling thread.
struct ProductKernel {
  std::string_view name;
  void (*multiply)(const Product&);
};

void multiply_plainly(const Product& product);

/// Those that this processor can run, the fastest first. The last is `multiply_plainly`.
std::span<const ProductKernel> product_kernels();

/// The first of them, or the one that LOCKSTEP_VECTORS names.
const ProductKernel& chosen_product_kernel();

}  // namespace lockstep::detail
