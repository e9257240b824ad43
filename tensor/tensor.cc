// Making a Tensor, and showing an array as text.
#include <algorithm>
#include <numeric>
#include <ostream>

#include <xxhash.h>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/gpu/memory.h"
#include "base/numbers.h"

namespace lockstep {
namespace {

Tensor from_values(const Shape& shape, const ConstBuffer& values, const TensorOptions& options) {
  if (values.elements() != shape.elements()) {
    detail::bad_argument("shape {} needs {} values, but got {}", to_string(shape), shape.elements(),
                         values.elements());
  }
  Tensor tensor = cast(ConstView::of(values).reshape(shape), options.dtype);
  return tensor.device() == options.device ? std::move(tensor) : tensor.to(options.device);
}

std::string format_element(const ConstView& x) {
  return detail::with_element_type(x.dtype(), [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      return std::to_string(x.at<T>({}));
    } else {
      return fmt::format("{:g}", detail::as_number(x.at<T>({})));
    }
  });
}

/// Lays out an array, and pads its elements to `width`. A wider element raises `width`.
std::string format_array(const ConstView& x, bool abridged, std::size_t depth, std::size_t& width) {
  const int axes = x.shape().axes();
  if (axes == 0) {
    const std::string text = format_element(x);
    width = std::max(width, text.size());
    return fmt::format("{:>{}}", text, width);
  }
  const std::string separator =
      axes == 1 ? ", " : "," + std::string(axes - 1, '\n') + std::string(depth + 1, ' ');
  constexpr std::int64_t shown_at_each_end = 3;
  const std::int64_t length = x.shape()[0];
  std::string text = "[";
  for (std::int64_t i = 0; i < length; ++i) {
    if (i > 0) text += separator;
    if (abridged && i == shown_at_each_end && length > 2 * shown_at_each_end) {
      text += "..." + separator;
      i = length - shown_at_each_end;
    }
    text += format_array(x.select(0, i), abridged, depth + 1, width);
  }
  return text + "]";
}

}  // namespace

Tensor Tensor::empty(const Shape& shape, const TensorOptions& options) {
  const auto [dtype, device] = options;
  void* const data = detail::allocate_array(dtype, shape, device);
  return Tensor(View(data, dtype, Layout(shape), device));
}

Tensor::~Tensor() { detail::release_array(view_.data(), device()); }

Tensor Tensor::full(const Shape& shape, double value, const TensorOptions& options) {
  Tensor tensor = empty(shape, options);
  fill(tensor, value);
  return tensor;
}

Tensor Tensor::arange(std::int64_t count, const TensorOptions& options) {
  Tensor numbers = empty({count}, DType::int64);
  std::iota(numbers.data<std::int64_t>(), numbers.data<std::int64_t>() + count, std::int64_t{0});
  return from_values({count}, numbers, options);
}

Tensor Tensor::of(const Shape& shape, std::initializer_list<double> values,
                  const TensorOptions& options) {
  return from_values(shape, std::span(values), options);
}

Tensor Tensor::of(const Shape& shape, const ConstBuffer& values) {
  return from_values(shape, values, {values.dtype(), values.device()});
}

Tensor Tensor::clone() const { return lockstep::clone(*this); }
Tensor Tensor::to(Device device) const { return lockstep::to(*this, device); }

std::string fingerprint(const ConstBuffer& buffer) {
  if (buffer.device() != Device::cpu) return fingerprint(to(ConstView::of(buffer), Device::cpu));
  return fmt::format("{:016x}", XXH3_64bits(buffer.data(), buffer.bytes()));
}

std::string to_string(const ConstView& x) {
  if (x.elements() == 0) return "[]";
  if (x.device() != Device::cpu) return to_string(to(x, Device::cpu));
  const bool abridged = x.elements() > 1000;
  std::size_t width = 0;
  format_array(x, abridged, 0, width);  // Finds the width.
  return format_array(x, abridged, 0, width);
}

std::ostream& operator<<(std::ostream& out, const ConstView& x) { return out << to_string(x); }

}  // namespace lockstep
