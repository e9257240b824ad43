#include <algorithm>
#include <ostream>

#include <fmt/ranges.h>

#include <lockstep/base/shape.h>

#include "base/errors.h"

namespace lockstep {

using detail::bad_argument;

Shape::Shape(std::span<const std::int64_t> lengths) : axes_(static_cast<int>(lengths.size())) {
  if (lengths.size() > max_axes) {
    bad_argument("shape [{}] has more than {} axes", fmt::join(lengths, ", "), max_axes);
  }
  // The bound covers the strides of an empty array too.
  std::int64_t extent = 1;
  for (const std::int64_t length : lengths) {
    if (length < 0) bad_argument("shape [{}] has a negative length", fmt::join(lengths, ", "));
    if (__builtin_mul_overflow(extent, std::max<std::int64_t>(length, 1), &extent) ||
        extent > most_elements) {
      bad_argument("shape [{}] has too many elements", fmt::join(lengths, ", "));
    }
    elements_ *= length;
  }
  std::ranges::copy(lengths, lengths_.begin());
}

void Shape::throw_no_such(int axis) const {
  bad_argument("shape {} has no axis {}", to_string(*this), axis);
}

Shape Shape::with(int axis, std::int64_t length) const {
  auto lengths = lengths_;
  lengths[resolve(axis)] = length;
  return Shape(std::span(lengths).first(axes_));
}

Shape Shape::without(int axis) const {
  auto lengths = lengths_;
  std::shift_left(lengths.begin() + resolve(axis), lengths.end(), 1);
  return Shape(std::span(lengths).first(axes_ - 1));
}

Shape Shape::with_leading(std::int64_t length) const {
  std::array<std::int64_t, max_axes + 1> lengths{length};
  std::ranges::copy(lengths_, lengths.begin() + 1);
  return Shape(std::span(lengths).first(axes_ + 1));
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", "));
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

}  // namespace lockstep
