#pragma once

#include <algorithm>
#include <utility>

#include <lockstep/tensor/random.h>
#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// Whether full batches would leave only a handful of samples for the last one. The mean gradient
/// of so few is mostly noise, yet any optimiser follows it as far as that of a full batch.
inline bool leaves_tiny_batch(std::int64_t samples, std::int64_t batch_size) {
  const std::int64_t left = samples % batch_size;
  return samples > batch_size && left > 0 && left * (left < 16 ? 4 : 8) < batch_size;
}

/// Says which samples each step takes. That depends only on the seed and the step, which counts
/// from 0, so a sampler has nothing to save and all members agree without a message.
class Sampler {
 public:
  Sampler(std::int64_t samples, const TrainerOptions& options)
      : samples_(samples), options_(options), order_(draws_at_random_ ? batch_size_ : samples) {}

  std::int64_t steps_per_epoch() const { return steps_per_epoch_; }
  std::int64_t epochs_begun_in(std::int64_t steps) const {
    return steps == 0 ? 0 : ((steps - 1) / steps_per_epoch_) + 1;
  }

  /// The positions of a step's samples among those of its epoch.
  Range place_in_epoch(std::int64_t step) const {
    const std::int64_t index = step % steps_per_epoch_;
    // Where the last batch would be tiny, the same number of batches share the samples evenly.
    if (leaves_tiny_batch(samples_per_epoch_, batch_size_))
      return share_of(samples_per_epoch_, steps_per_epoch_, index);
    return {index * batch_size_, std::min((index + 1) * batch_size_, samples_per_epoch_)};
  }

  /// How many samples all earlier steps take.
  std::int64_t samples_before(std::int64_t step) const {
    return (step / steps_per_epoch_ * samples_per_epoch_) + place_in_epoch(step).begin;
  }

  /// The indices of a step's samples. They last until a call for another step.
  std::span<const std::int64_t> batch(std::int64_t step) {
    const std::uint64_t draw = draws_at_random_ ? step : step / steps_per_epoch_;
    const bool is_new = std::exchange(drawn_for_, draw) != draw;
    if (draws_at_random_) {
      if (is_new) RandomStream{options_.seed, RandomUse::shuffle, draw, 1}.choose(order_, samples_);
      return order_;
    }
    if (is_new) RandomStream{options_.seed, RandomUse::shuffle, draw}.permute(order_);
    const Range place = place_in_epoch(step);
    return std::span(order_).subspan(place.begin, place.size());
  }

 private:
  std::int64_t samples_;
  const TrainerOptions& options_;
  std::int64_t batch_size_ = options_.batch_size;
  bool draws_at_random_ = options_.random_batches_per_epoch.has_value();
  std::int64_t steps_per_epoch_ =
      options_.random_batches_per_epoch.value_or(((samples_ - 1) / batch_size_) + 1);
  std::int64_t samples_per_epoch_ = draws_at_random_ ? steps_per_epoch_ * batch_size_ : samples_;
  std::vector<std::int64_t> order_;         ///< The samples of one epoch, or of one random batch.
  std::optional<std::uint64_t> drawn_for_;  ///< Which epoch or step that is.
};

}  // namespace lockstep::detail
