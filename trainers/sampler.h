#pragma once

#include <span>
#include <vector>

#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// Whether full batches would leave only a handful of samples for the last one. The mean gradient
/// of so few is mostly noise, yet any optimiser follows it as far as that of a full batch.
bool leaves_tiny_batch(std::int64_t samples, std::int64_t batch_size);

/// Says which samples each step takes. That depends only on the seed and the step, which counts
/// from 0, so a sampler has nothing to save and all members agree without a message.
class Sampler {
 public:
  Sampler(std::int64_t samples, const TrainerOptions& options);

  std::int64_t steps_per_epoch() const { return steps_per_epoch_; }
  std::int64_t epochs_begun_in(std::int64_t steps) const {
    return steps == 0 ? 0 : ((steps - 1) / steps_per_epoch_) + 1;
  }

  /// The positions of a step's samples among those of its epoch.
  Range place_in_epoch(std::int64_t step) const;

  /// How many samples all earlier steps take.
  std::int64_t samples_before(std::int64_t step) const;

  /// The indices of a step's samples. They last until a call for another step.
  std::span<const std::int64_t> batch(std::int64_t step);

 private:
  std::int64_t samples_;
  std::int64_t batch_size_;
  std::uint64_t seed_;
  bool draws_at_random_;
  std::int64_t steps_per_epoch_;
  std::int64_t samples_per_epoch_;
  std::vector<std::int64_t> order_;  ///< The samples of one epoch, or of one random batch.
  std::int64_t drawn_for_ = -1;      ///< Which epoch or step that is.
};

}  // namespace lockstep::detail
