#pragma once

#include <functional>
#include <span>
#include <vector>

#include <lockstep/comm/comm.h>

namespace lab {

/// A model that has made its forward pass, and is ready for its backward pass.
struct Network {
  /// The gradients of all layers, end to end, with layer 0 first.
  std::span<float> gradient;

  /// Where each layer's part of `gradient` begins and ends.
  std::vector<lockstep::Range> layers;

  /// Writes one layer's part of `gradient`. Call it once for each layer, from the last to layer 0.
  std::function<void(int layer)> backward;
};

/// Every rank calls this. It runs the backward pass, and leaves the sum over all ranks in
/// `network.gradient`. A bucket is full once it has at least `bucket_size` floats.
void backward_and_sum(const lockstep::Group& world, const Network& network,
                      std::int64_t bucket_size);

}  // namespace lab
