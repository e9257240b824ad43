#pragma once

#include <vector>

#include <lockstep/data/dataset.h>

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

/// What a Trainer with a `patience` keeps: the samples that it judges by, and its best model.
struct EarlyStopping {
  /// Sets a tenth of `data` aside, chosen by `seed`.
  static EarlyStopping split(const Dataset& data, std::uint64_t seed);

  Subset training;
  Subset validation;
  std::int64_t best_step = 0;  ///< 0 until an epoch has ended.
  double best_loss = 0;

  /// Of the weights that this member updates. While the model has the best ones, these are the
  /// latest.
  Tensor other_weights;
  bool model_has_best = false;
};

}  // namespace lockstep::detail
