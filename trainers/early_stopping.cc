#include "trainers/early_stopping.h"

#include <algorithm>

#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/random.h>

#include "base/errors.h"

namespace lockstep::detail {

void Subset::fetch(std::span<const std::int64_t> indices, const View& inputs,
                   const View& targets) const {
  wanted_.clear();
  for (const std::int64_t index : indices) wanted_.push_back(indices_.at(index));
  all_.fetch(wanted_, inputs, targets);
}

namespace {

std::pair<Subset, Subset> set_a_tenth_aside(const Dataset& data, std::uint64_t seed) {
  if (data.size() < 2)
    bad_input("early stopping needs at least two training samples, to set one aside");
  std::vector<std::int64_t> order(data.size());
  RandomStream{seed, RandomUse::data, 1}.permute(order);  // Stream 0 picked the test rows.
  const auto cut = order.begin() + std::max<std::int64_t>(data.size() / 10, 1);
  return {Subset(data, {cut, order.end()}), Subset(data, {order.begin(), cut})};
}

}  // namespace

EarlyStopping::EarlyStopping(const Dataset& data, std::uint64_t seed, nn::Model& model,
                             GradientSync& sync)
    : parts_(set_a_tenth_aside(data, seed)), model_(model), sync_(sync) {
  other_weights = clone(owned_weights());
}

// The loss has the same bits on every member and at any world size, and so has this choice.
void EarlyStopping::after_epoch(const Progress& progress) {
  const double loss = progress.validation.value_or(Evaluation{}).loss;
  if (best_step > 0 && loss >= best_loss) return;
  best_step = progress.steps;
  best_loss = loss;
  copy(owned_weights(), other_weights);
}

void EarlyStopping::use_best_weights(bool wanted) {
  if (best_step == 0 || std::exchange(model_has_best, wanted) == wanted) return;
  Tensor replaced = clone(owned_weights());
  copy(other_weights, owned_weights());
  other_weights = std::move(replaced);
  sync_.share_weights(model_.weights());
}

View EarlyStopping::owned_weights() const {
  return model_.weights().slice(0, sync_.owned().begin, sync_.owned().end);
}

}  // namespace lockstep::detail
