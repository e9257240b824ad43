#include "trainers/feed.h"

#include <lockstep/tensor/ops.h>

#include "base/trace/recorder.h"

namespace lockstep::detail {

Feed::Rows::Rows(const Dataset& data, std::int64_t count, Device device)
    : inputs(Tensor::empty(data.input_shape().with_leading(count), device)),
      targets(
          Tensor::empty(data.target_shape().with_leading(count), {data.target_dtype(), device})) {}

Feed::Feed(const Dataset& data, std::int64_t most_rows, Device model_device)
    : data_(data), fetched_(data, most_rows, data.device()) {
  if (data.device() != model_device) moved_.emplace(data, most_rows, model_device);
}

Feed::Batch Feed::fetch(std::span<const std::int64_t> indices) {
  const Phase phase("fetch");
  const Batch fetched = fetched_.first(std::ssize(indices));
  data_.fetch(indices, fetched.inputs, fetched.targets);
  if (!moved_) return fetched;
  const Batch moved = moved_->first(std::ssize(indices));
  return {copy(fetched.inputs, moved.inputs), copy(fetched.targets, moved.targets)};
}

}  // namespace lockstep::detail
