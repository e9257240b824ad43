#include <algorithm>
#include <numeric>
#include <span>

#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/tensor.h>

#include "base/errors.h"
#include "base/gpu/memory.h"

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

Tensor Tensor::zeros(const Shape& shape, const TensorOptions& options) {
  return full(shape, 0, options);
}
Tensor Tensor::ones(const Shape& shape, const TensorOptions& options) {
  return full(shape, 1, options);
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

}  // namespace lockstep
