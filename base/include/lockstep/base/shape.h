#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>

namespace lockstep {

/// The lengths of an array's axes, outermost first. No axes means a single value.
///
/// A Shape is a small value that never allocates. Making one throws Error if a length is negative,
/// if there are more than `max_axes`, or if the array could not be addressed.
class Shape {
 public:
  static constexpr int max_axes = 6;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> lengths) {
    // Inline for one axis, since every Buffer makes such a shape.
    if (lengths.size() == 1 && *lengths.begin() >= 0 && *lengths.begin() <= most_elements) {
      elements_ = lengths_[0] = *lengths.begin();
      axes_ = 1;
    } else {
      *this = Shape(std::span(lengths.begin(), lengths.size()));
    }
  }
  explicit Shape(std::span<const std::int64_t> lengths);

  int axes() const { return axes_; }
  std::int64_t elements() const { return elements_; }

  /// The length of `axis`. A negative axis counts from the last, here and below.
  std::int64_t operator[](int axis) const { return lengths_[resolve(axis)]; }

  /// `axis` as a number from 0. Throws Error if there is no such axis.
  int resolve(int axis) const {
    if (axis < -axes_ || axis >= axes_) throw_no_such(axis);
    return axis < 0 ? axis + axes_ : axis;
  }

  Shape with(int axis, std::int64_t length) const;  ///< The same with one length replaced.
  Shape without(int axis) const;                    ///< The same with one axis removed.
  Shape with_leading(std::int64_t length) const;    ///< The same with a new first axis.

  const std::int64_t* begin() const { return lengths_.data(); }
  const std::int64_t* end() const { return lengths_.data() + axes_; }

  bool operator==(const Shape&) const = default;

 private:
  /// Leaves room to count bytes.
  static constexpr std::int64_t most_elements = INT64_MAX / 16;

  [[noreturn]] void throw_no_such(int axis) const;

  std::array<std::int64_t, max_axes> lengths_{};
  std::int64_t elements_ = 1;
  int axes_ = 0;
};

/// Such as "[2, 3]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace lockstep
