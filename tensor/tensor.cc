#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <new>
#include <numeric>
#include <span>

#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/tensor.h>

#include "base/errors.h"
#include "base/gpu/runtime.h"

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

/// With larger pages, the processor spends less time looking addresses up. It is only a hint.
void ask_for_huge_pages(void* data, std::size_t bytes) {
  constexpr std::size_t huge_page = 2 << 20;
  if (std::align(huge_page, huge_page, data, bytes) != nullptr)
    madvise(data, bytes / huge_page * huge_page, MADV_HUGEPAGE);
}

}  // namespace

Tensor Tensor::empty(const Shape& shape, const TensorOptions& options) {
  const auto [dtype, device] = options;
  // Never 0, for which CUDA gives a null pointer.
  const std::size_t bytes = std::max<std::size_t>(shape.elements() * size_of(dtype), 1);
  void* data = device == Device::cuda
                   ? detail::gpu::allocate(bytes, detail::gpu::Stream::compute)
                   : operator new(bytes, std::align_val_t(alignment), std::nothrow);
  if (data == nullptr) {
    detail::bad_argument("there is no {}memory for {}{}, which takes {:.1f} GiB",
                         device == Device::cuda ? "GPU " : "", to_string(dtype), to_string(shape),
                         static_cast<double>(bytes) / (1 << 30));
  }
  if (device == Device::cpu) ask_for_huge_pages(data, bytes);
  return Tensor(View(data, dtype, Layout(shape), device));
}

Tensor::~Tensor() {
  device() == Device::cuda ? detail::gpu::release(view_.data(), detail::gpu::Stream::compute)
                           : operator delete(view_.data(), std::align_val_t(alignment));
}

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
