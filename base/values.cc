// The small value types of base's public headers: errors, dtypes, shapes, buffers and ranges.
#include <algorithm>
#include <array>
#include <ostream>

#include <Eigen/Core>
#include <fmt/ranges.h>

#include <lockstep/base/buffer.h>
#include <lockstep/base/range.h>

#include "base/errors.h"

namespace lockstep {

using detail::bad_argument;
using Eigen::numext::bit_cast;

std::string_view to_string(ErrorKind kind) {
  constexpr std::array names{"input",     "argument",  "missing",  "diverged", "gpu",
                             "storage",   "startup",   "mismatch", "deadlock", "finished",
                             "exception", "exited",    "killed",   "vanished", "unresponsive",
                             "timeout",   "transport", "stopped"};
  return names.at(static_cast<std::size_t>(kind));
}

Float16::Float16(float value) : bits(bit_cast<std::uint16_t>(Eigen::half(value))) {}
Float16::operator float() const { return bit_cast<Eigen::half>(bits); }

BFloat16::BFloat16(float value) : bits(bit_cast<std::uint16_t>(Eigen::bfloat16(value))) {}
BFloat16::operator float() const { return bit_cast<Eigen::bfloat16>(bits); }

std::string_view to_string(DType dtype) {
  constexpr std::array names{"uint8",   "int8",     "int32",   "int64",
                             "float16", "bfloat16", "float32", "float64"};
  return names.at(static_cast<std::size_t>(dtype));
}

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

std::string_view to_string(Device device) { return device == Device::cuda ? "cuda" : "cpu"; }

void detail::check_slice(std::int64_t begin, std::int64_t end, const Shape& shape) {
  if (begin < 0 || begin > end || end > shape.elements()) {
    bad_argument("elements {} up to {} are not within shape {}", begin, end, to_string(shape));
  }
}

void detail::check_dtype(DType actual, DType wanted) {
  if (actual != wanted) {
    bad_argument("expected {} elements, but got {}", to_string(wanted), to_string(actual));
  }
}

Range share_of(std::int64_t count, std::int64_t parts, std::int64_t index) {
  if (count < 0 || index < 0 || index >= parts) {
    bad_argument("there is no part {} when {} things are cut into {}", index, count, parts);
  }
  // floor(i * count / parts), without the large product.
  const auto boundary = [&](std::int64_t i) {
    return (i * (count / parts)) + (i * (count % parts) / parts);
  };
  return {boundary(index), boundary(index + 1)};
}

}  // namespace lockstep
