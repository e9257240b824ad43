#include <type_traits>

#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/dataset.h>

#include "comm/errors.h"
#include "comm/gpu/runtime.h"
#include "tensor/devices.h"

namespace lockstep {

TensorDataset::TensorDataset(Tensor inputs, Tensor targets, float input_divisor)
    : inputs_(std::move(inputs)), targets_(std::move(targets)), input_divisor_(input_divisor) {
  if (inputs_.shape()[0] != targets_.shape()[0]) {
    detail::bad_argument("a data set needs a target for each input, but they have shapes {} and {}",
                         to_string(inputs_.shape()), to_string(targets_.shape()));
  }
  detail::check_same_device(inputs_, targets_);
}

DType TensorDataset::target_dtype() const {
  return with_element_type(targets_.dtype(), []<class T>(T) {
    return std::is_integral_v<T> ? DType::int64 : DType::float32;
  });
}

bool TensorDataset::move_to_gpu_if_it_fits() {
  if (device() == Device::cuda) return true;
  if (ConstBuffer(inputs_).bytes() + ConstBuffer(targets_).bytes() > detail::gpu::free_bytes() / 2)
    return false;
  try {
    Tensor inputs = inputs_.to(Device::cuda);
    targets_ = targets_.to(Device::cuda);
    inputs_ = std::move(inputs);
    return true;
  } catch (const Error& error) {
    // A rank that shares the GPU took the room first.
    if (error.kind() == ErrorKind::argument) return false;
    throw;
  }
}

void TensorDataset::fetch(std::span<const std::int64_t> indices, const View& inputs,
                          const View& targets) const {
  take_rows(inputs_, ConstView::of(indices), inputs);
  take_rows(targets_, ConstView::of(indices), targets);
  if (input_divisor_ != 1) inputs /= input_divisor_;
}

}  // namespace lockstep
