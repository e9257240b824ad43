// The matrix product of [m, k] and [k, n], on the calling thread alone. Transposed views and slices
// are read in place. `out` may not overlap what the product reads. An operand with more axes is a
// stack of matrices, and stacks are broadcast: [5, m, k] and [k, n] give [5, m, n].
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include <lockstep/base/detail/kernel.h>
#include <lockstep/tensor/tensor.h>

namespace lockstep {

/// What a layer may ask of a product.
struct MatmulOptions {
  /// Cuts k into up to `most_parts` parts, which end at these positions. The last must be k itself.
  /// Each part is a product of its own, and the sum tree of docs/arithmetic.md adds them.
  std::span<const std::int64_t> ends;
  static constexpr int most_parts = 8;

  /// A packed [n], which is added to each row of the result. That saves a pass over `out`.
  std::optional<ConstView> bias;

  /// On a GPU, allows cuBLAS, whose bits depend on the GPU and on the library's version.
  bool any_order = false;

  /// A factor that may be mostly zeros, whose terms a kernel is then free to leave out. With finite
  /// numbers that could change only the sign of a zero, so every zero of the result is made +0.
  /// Such a product cannot have a bias.
  enum class Factor : std::uint8_t { neither, a, b };
  Factor sparse = Factor::neither;

  /// Work that a kernel is free to leave out, for causal attention. Only that triangle of `a` has
  /// numbers other than 0, or only that triangle of `out` is needed. The triangle includes the
  /// diagonal, which ends in the matrix's last element. Such a product cannot have `ends`.
  enum class Triangle : std::uint8_t { none, lower_a, upper_a, lower_out };
  Triangle triangle = Triangle::none;
};

Tensor matmul(const ConstView& a, const ConstView& b);
View matmul(const ConstView& a, const ConstView& b, const View& out,
            const MatmulOptions& options = {});

/// How many multiply-adds this thread's products have had, with those that a kernel may leave out.
/// Each is two floating-point operations.
std::int64_t multiply_adds_so_far();

/// An index that counts through three axes of an array, the last one fastest. Strides are counted
/// in elements, and may be negative. The `count` must be below 2^32.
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

/// A matrix that no View can describe, such as a convolution's, whose rows are the overlapping
/// patches of an image. Its element (i, k) is at `first + rows.offset(i) + columns.offset(k)` in
/// `array`, which is packed.
struct NestedMatrix {
  ConstView array;
  NestedIndex rows;
  NestedIndex columns;
  std::int64_t first = 0;
};

/// Reads `a` where it lies. Throws Error if an element of it would be outside its array.
View matmul_nested(const NestedMatrix& a, const ConstView& b, const View& out,
                   const MatmulOptions& options = {});

}  // namespace lockstep
