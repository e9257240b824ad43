#pragma once

#include <functional>
#include <vector>

#include <lockstep/comm/comm.h>

namespace lab {

/// The samples of one training step, numbered from 0. Every rank has the same batch.
struct Batch {
  std::int64_t samples = 0;

  /// Runs the model on the samples from `begin` up to, but not including, `end`. Returns the
  /// gradient of their mean loss. The mean of no samples is 0 / 0, so then every element is NaN.
  std::function<std::vector<float>(std::int64_t begin, std::int64_t end)> mean_gradient;

  std::int64_t parameters = 0;  ///< How many elements a gradient has.
};

/// Every rank calls this. It returns what `batch.mean_gradient(0, batch.samples)` would, but the
/// ranks share the work.
std::vector<float> gradient_of_batch(const lockstep::Group& world, const Batch& batch);

}  // namespace lab
