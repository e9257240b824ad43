#pragma once

#include <vector>

#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// Some of a data set's samples.
class Subset : public Dataset {
 public:
  Subset(const Dataset& all, std::vector<std::int64_t> indices)
      : all_(all), indices_(std::move(indices)) {}

  std::int64_t size() const override { return std::ssize(indices_); }
  Shape input_shape() const override { return all_.input_shape(); }
  Shape target_shape() const override { return all_.target_shape(); }
  DType target_dtype() const override { return all_.target_dtype(); }
  DType input_dtype() const override { return all_.input_dtype(); }
  Device device() const override { return all_.device(); }
  void fetch(std::span<const std::int64_t> indices, const View& inputs,
             const View& targets) const override;
  bool takes_many_micro_batches() const override { return all_.takes_many_micro_batches(); }

 private:
  const Dataset& all_;
  std::vector<std::int64_t> indices_;
  mutable std::vector<std::int64_t> wanted_;  ///< Kept, so that a step allocates nothing.
};

/// Watches the validation loss of a Trainer with a `patience`, and keeps the weights of its best
/// epoch. Each member keeps only the weights that it updates.
class EarlyStopping : public TrainingObserver {
 public:
  /// Sets a tenth of `data` aside for validation, chosen by `seed`.
  EarlyStopping(const Dataset& data, std::uint64_t seed, nn::Model& model, GradientSync& sync);

  const Dataset& training() const { return parts_.first; }
  const Dataset& validation() const { return parts_.second; }

  void after_epoch(const Progress& progress) override;

  /// A collective. Gives the model its best weights, or its latest ones again.
  void use_best_weights(bool wanted);

  std::int64_t best_step = 0;  ///< 0 until an epoch has ended.
  double best_loss = 0;
  Tensor other_weights;  ///< The best ones, or the latest while the model has the best.
  bool model_has_best = false;

 private:
  View owned_weights() const;

  std::pair<Subset, Subset> parts_;
  nn::Model& model_;
  GradientSync& sync_;
};

}  // namespace lockstep::detail
