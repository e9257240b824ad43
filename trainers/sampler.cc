#include "trainers/sampler.h"

#include <algorithm>

#include <lockstep/tensor/random.h>

namespace lockstep::detail {

bool leaves_tiny_batch(std::int64_t samples, std::int64_t batch_size) {
  const std::int64_t left = samples % batch_size;
  return samples > batch_size && left > 0 && left * (left < 16 ? 4 : 8) < batch_size;
}

Sampler::Sampler(std::int64_t samples, const TrainerOptions& options)
    : samples_(samples),
      batch_size_(options.batch_size),
      seed_(options.seed),
      draws_at_random_(options.random_batches_per_epoch.has_value()),
      steps_per_epoch_(
          options.random_batches_per_epoch.value_or(((samples - 1) / batch_size_) + 1)),
      samples_per_epoch_(draws_at_random_ ? steps_per_epoch_ * batch_size_ : samples),
      order_(draws_at_random_ ? batch_size_ : samples) {}

Range Sampler::place_in_epoch(std::int64_t step) const {
  const std::int64_t index = step % steps_per_epoch_;
  // Where the last batch would be tiny, the same number of batches share the samples evenly.
  if (leaves_tiny_batch(samples_per_epoch_, batch_size_))
    return share_of(samples_per_epoch_, steps_per_epoch_, index);
  return {index * batch_size_, std::min((index + 1) * batch_size_, samples_per_epoch_)};
}

std::int64_t Sampler::samples_before(std::int64_t step) const {
  return (step / steps_per_epoch_ * samples_per_epoch_) + place_in_epoch(step).begin;
}

std::span<const std::int64_t> Sampler::batch(std::int64_t step) {
  if (draws_at_random_) {
    if (std::exchange(drawn_for_, step) != step)
      RandomStream{seed_, RandomUse::shuffle, static_cast<std::uint64_t>(step), 1}.choose(order_,
                                                                                          samples_);
    return order_;
  }
  const std::int64_t epoch = step / steps_per_epoch_;
  if (std::exchange(drawn_for_, epoch) != epoch)
    RandomStream{seed_, RandomUse::shuffle, static_cast<std::uint64_t>(epoch)}.permute(order_);
  const Range place = place_in_epoch(step);
  return std::span(order_).subspan(place.begin, place.size());
}

}  // namespace lockstep::detail
