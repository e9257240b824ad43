#pragma once

#include <optional>

#include <lockstep/data/dataset.h>
#include <lockstep/tensor/ops.h>

#include "base/trace/recorder.h"

namespace lockstep::detail {

/// Brings a data set's samples to a model's device, in memory that it keeps.
class Feed {
 public:
  struct Batch {
    View inputs;
    View targets;
  };

  Feed(const Dataset& data, Device model_device) : data_(data), model_device_(model_device) {}

  /// They last until the next call, and are still on the data set's device.
  Batch fetch_in_place(std::span<const std::int64_t> indices) {
    const Batch fetched = room_in(fetched_, std::ssize(indices), data_.device());
    data_.fetch(indices, fetched.inputs, fetched.targets);
    return fetched;
  }

  /// The same on the model's device.
  Batch fetch(std::span<const std::int64_t> indices) {
    const Phase phase("fetch");
    const Batch fetched = fetch_in_place(indices);
    if (data_.device() == model_device_) return fetched;
    const Batch moved = room_in(moved_, std::ssize(indices), model_device_);
    return {copy(fetched.inputs, moved.inputs), copy(fetched.targets, moved.targets)};
  }

 private:
  struct Rows {
    Tensor inputs;
    Tensor targets;
  };

  /// The first `count` of the rows, which grow if there are fewer.
  Batch room_in(std::optional<Rows>& rows, std::int64_t count, Device device) const {
    if (!rows || rows->inputs.shape()[0] < count) {
      rows = Rows{
          Tensor::empty(data_.input_shape().with_leading(count), {data_.input_dtype(), device}),
          Tensor::empty(data_.target_shape().with_leading(count), {data_.target_dtype(), device})};
    }
    return {rows->inputs.slice(0, 0, count), rows->targets.slice(0, 0, count)};
  }

  const Dataset& data_;
  Device model_device_;
  std::optional<Rows> fetched_;
  std::optional<Rows> moved_;  ///< If the model is on the other device.
};

}  // namespace lockstep::detail
