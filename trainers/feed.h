#pragma once

#include <optional>

#include <lockstep/data/dataset.h>

namespace lockstep::detail {

/// Brings a data set's samples to a model's device, in memory that it keeps.
class Feed {
 public:
  struct Batch {
    View inputs;
    View targets;
  };

  Feed(const Dataset& data, Device model_device);

  /// They last until the next call.
  Batch fetch(std::span<const std::int64_t> indices);

 private:
  struct Rows {
    Rows(const Dataset& data, std::int64_t count, Device device);
    Batch first(std::int64_t count) {
      return {inputs.slice(0, 0, count), targets.slice(0, 0, count)};
    }

    Tensor inputs;
    Tensor targets;
  };

  const Dataset& data_;
  Device model_device_;
  Rows fetched_;
  std::optional<Rows> moved_;  ///< If the model is on the other device.
};

}  // namespace lockstep::detail
