#include "trainers/feed.h"

#include <lockstep/tensor/ops.h>

#include "base/trace/recorder.h"

namespace lockstep::detail {

Feed::Rows::Rows(const Dataset& data, std::int64_t count, Device device)
    : inputs(Tensor::empty(data.input_shape().with_leading(count), {data.input_dtype(), device})),
      targets(
          Tensor::empty(data.target_shape().with_leading(count), {data.target_dtype(), device})) {}

Feed::Feed(const Dataset& data, Device model_device)
    : data_(data), model_device_(model_device), fetched_(data, 0, data.device()) {}

Feed::Batch Feed::fetch(std::span<const std::int64_t> indices) {
  const Phase phase("fetch");
  if (fetched_.inputs.shape()[0] < std::ssize(indices)) {
    fetched_ = Rows(data_, std::ssize(indices), data_.device());
    if (data_.device() != model_device_) moved_.emplace(data_, std::ssize(indices), model_device_);
  }
  const Batch fetched = fetched_.first(std::ssize(indices));
  data_.fetch(indices, fetched.inputs, fetched.targets);
  if (!moved_) return fetched;
  const Batch moved = moved_->first(std::ssize(indices));
  return {copy(fetched.inputs, moved.inputs), copy(fetched.targets, moved.targets)};
}

}  // namespace lockstep::detail
