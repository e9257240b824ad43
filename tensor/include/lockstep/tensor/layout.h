#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include <lockstep/base/shape.h>

namespace lockstep {

/// Where an array's elements are: index (i, j, ...) is `i * stride(0) + j * stride(1) + ...`
/// elements from the first. Every function throws Error for an axis or index that is out of range.
class Layout {
 public:
  /// Row-major, with no gaps.
  explicit Layout(const Shape& shape = {0});

  const Shape& shape() const { return shape_; }
  std::int64_t stride(int axis) const { return strides_[shape_.resolve(axis)]; }

  /// Whether it is row-major with no gaps.
  bool packed() const;

  /// How many elements lie from the first to the last, gaps included.
  std::int64_t extent() const;

 private:
  template <bool Writable>
  friend class BasicView;

  // A view adds the offset of the first element.
  std::int64_t offset_of(std::initializer_list<std::int64_t> index) const;

  Layout slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const;
  Layout select(int axis, std::int64_t index) const;
  Layout transpose(int axis_a, int axis_b) const;
  Layout reshape(const Shape& shape) const;
  Layout broadcast_to(const Shape& shape) const;

  Shape shape_;
  std::array<std::int64_t, Shape::max_axes> strides_{};
};

/// The shape to which both stretch, by NumPy's rule: axes are matched from the last, and one of
/// length 1, or a missing one, repeats. Throws Error, quoting both, if there is none.
Shape broadcast_shape(const Shape& a, const Shape& b);

}  // namespace lockstep
