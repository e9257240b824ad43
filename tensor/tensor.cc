#include <new>
#include <numeric>
#include <span>

#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/tensor.h>

#include "comm/errors.h"

namespace lockstep {
namespace {

Tensor from_values(const Shape& shape, const ConstBuffer& values, DType dtype) {
  if (values.elements() != shape.elements()) {
    detail::bad_argument("shape {} needs {} values, but got {}", to_string(shape), shape.elements(),
                         values.elements());
  }
  return cast(ConstView::of(values).reshape(shape), dtype);
}

}  // namespace

Tensor Tensor::empty(const Shape& shape, DType dtype) {
  const std::size_t bytes = shape.elements() * size_of(dtype);
  void* data = operator new(bytes, std::align_val_t(alignment), std::nothrow);
  if (data == nullptr) {
    detail::bad_argument("there is no memory for {}{}, which takes {:.1f} GiB", to_string(dtype),
                         to_string(shape), static_cast<double>(bytes) / (1 << 30));
  }
  return Tensor(View(data, dtype, Layout(shape)));
}

Tensor::~Tensor() { operator delete(view_.data(), std::align_val_t(alignment)); }

Tensor Tensor::full(const Shape& shape, double value, DType dtype) {
  Tensor tensor = empty(shape, dtype);
  fill(tensor, value);
  return tensor;
}

Tensor Tensor::zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor Tensor::ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor Tensor::arange(std::int64_t count, DType dtype) {
  Tensor numbers = empty({count}, DType::int64);
  std::iota(numbers.data<std::int64_t>(), numbers.data<std::int64_t>() + count, std::int64_t{0});
  return cast(numbers, dtype);
}

Tensor Tensor::of(const Shape& shape, std::initializer_list<double> values, DType dtype) {
  return from_values(shape, std::span(values), dtype);
}

Tensor Tensor::of(const Shape& shape, const ConstBuffer& values) {
  return from_values(shape, values, values.dtype());
}

Tensor Tensor::clone() const { return lockstep::clone(*this); }

}  // namespace lockstep
