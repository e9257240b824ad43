// How an epoch is cut into batches.
#pragma once

#include <algorithm>

#include <lockstep/base/range.h>

namespace lockstep::detail {

/// Whether full batches would leave only a handful of samples for the last one. The mean gradient
/// of so few is mostly noise, yet any optimiser follows it as far as that of a full batch.
inline bool leaves_tiny_batch(std::int64_t samples, std::int64_t batch_size) {
  const std::int64_t left = samples % batch_size;
  return samples > batch_size && left > 0 && left * (left < 16 ? 4 : 8) < batch_size;
}

/// The samples of an epoch's batch. Where the last would be tiny, the same number of batches share
/// the samples evenly.
inline Range batch_of(std::int64_t samples, std::int64_t batch_size, std::int64_t index) {
  if (leaves_tiny_batch(samples, batch_size))
    return share_of(samples, (samples / batch_size) + 1, index);
  return {index * batch_size, std::min((index + 1) * batch_size, samples)};
}

}  // namespace lockstep::detail
