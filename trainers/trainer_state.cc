// Taking a Trainer's state, and going on from one.
#include "trainers/trainer_state.h"

#include <algorithm>

#include <lockstep/base/detail/call_site.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "trainers/early_stopping.h"
#include "trainers/loss_monitor.h"

namespace lockstep {
namespace {

constexpr std::string_view optimizer_prefix = "optimizer.";

/// A state with another of these would go on with other samples, or with its weights in the wrong
/// places. Options such as the learning rate may change on purpose.
std::map<std::string, std::string> origin_of(const Trainer& trainer) {
  const std::vector<const nn::Parameter*>& parameters = trainer.model().parameters();
  std::map<std::string, std::string> origin{
      {"batch size", std::to_string(std::min(trainer.options().batch_size, trainer.data().size()))},
      {"number of parameters", std::to_string(parameters.size())},
      {"number of training samples", std::to_string(trainer.data().size())},
      {"seed", std::to_string(trainer.options().seed)}};
  for (std::size_t i = 0; i < parameters.size(); ++i)
    origin[fmt::format("shape of parameter {}", i)] = to_string(parameters[i]->shape());
  return origin;
}

void check_same_origin(const TrainerState& state, const Trainer& trainer) {
  std::string differences;
  int count = 0;
  for (const auto& [name, now] : origin_of(trainer)) {
    const auto then = state.origin.find(name);
    if (then != state.origin.end() && then->second != now && ++count <= 6)
      differences += fmt::format("; the {} was {} and is now {}", name, then->second, now);
  }
  if (count > 0) detail::bad_argument("this state is another run's: {}", differences.substr(2));
}

}  // namespace

TrainerState detail::StateInPlace::position(Trainer& trainer) {
  trainer.review_steps_before(trainer.progress_.steps);
  trainer.digest();
  for (const auto& [name, part] : arrays(trainer)) {
    if (!name.starts_with(optimizer_prefix)) continue;
    int is_bad = is_finite(part.values) ? 0 : 1;
    trainer.group_.all_reduce(is_bad);
    if (is_bad != 0) {
      report_divergence(fmt::format("the optimiser's {} is not finite after step {}",
                                    name.substr(optimizer_prefix.size()), trainer.progress_.steps));
    }
  }
  return unchecked_position(trainer);
}

std::optional<TrainerState> detail::StateInPlace::position_alone(Trainer& trainer) {
  if (trainer.is_updating_) return std::nullopt;
  for (const auto& [name, part] : arrays(trainer)) {
    if (!is_finite(part.values)) return std::nullopt;
  }
  return unchecked_position(trainer);
}

TrainerState detail::StateInPlace::unchecked_position(const Trainer& trainer) {
  const EarlyStopping* stopping = trainer.stopping_.get();
  return {.steps = trainer.progress_.steps,
          .epoch_loss_sum = trainer.epoch_loss_sum_,
          .batch_loss = trainer.progress_.batch_loss,
          .seconds = trainer.progress_.seconds,
          .best_step = stopping != nullptr ? stopping->best_step : 0,
          .best_loss = stopping != nullptr ? stopping->best_loss : 0,
          .origin = origin_of(trainer)};
}

double detail::StateInPlace::gradient_norm(Trainer& trainer) {
  if (trainer.options_.clip_norm)
    return trainer.steps_reviewed_ > 0 ? trainer.monitor_->norm(trainer.steps_reviewed_ - 1) : 0;
  if (trainer.model_.device() != Device::cpu) return 0;
  trainer.sync_->norm(trainer.gradient_norm_);
  return trainer.gradient_norm_.at({});
}

std::map<std::string, detail::StateInPlace::Part> detail::StateInPlace::arrays(Trainer& trainer) {
  const View weights = trainer.model_.weights();
  const Range owned = trainer.sync_->owned();
  std::map<std::string, Part> parts{{"weights", {weights, {0, weights.elements()}}}};
  for (const auto& [name, own] : trainer.optimizer_.state(trainer.owned_weights()))
    parts.emplace(std::string(optimizer_prefix) + name, Part{own, owned});
  if (trainer.stopping_)
    parts.emplace("best_weights", Part{trainer.stopping_->other_weights, owned});
  return parts;
}

void detail::StateInPlace::resume_at(Trainer& trainer, const TrainerState& position,
                                     bool was_interrupted) {
  const std::int64_t steps = position.steps;
  const std::int64_t epoch_length = trainer.steps_per_epoch_;
  trainer.optimizer_.resume_after(steps);
  trainer.is_updating_ = false;
  trainer.was_interrupted_ = was_interrupted && steps > 0;
  trainer.steps_reviewed_ = steps;
  trainer.epoch_loss_sum_ = position.epoch_loss_sum;
  Progress& progress = trainer.progress_;
  progress = {.steps = steps, .batch_loss = position.batch_loss, .seconds = position.seconds};
  if (trainer.stopping_) {
    trainer.stopping_->best_step = position.best_step;
    trainer.stopping_->best_loss = position.best_loss;
    trainer.stopping_->model_has_best = false;
    progress.best_epoch = position.best_step / epoch_length;
  }
  trainer.plan_steps();
  if (steps == 0) return;
  const std::int64_t in_epoch = trainer.samples_of(steps - 1).end;
  progress.epoch = ((steps - 1) / epoch_length) + 1;
  progress.samples = ((progress.epoch - 1) * trainer.samples_per_epoch()) + in_epoch;
  progress.epoch_loss = position.epoch_loss_sum / static_cast<double>(in_epoch);
}

TrainerState Trainer::state(Group::Where where) {
  const detail::CallSite site(where);
  const bool had_best = use_best_weights(false);
  TrainerState saved = detail::StateInPlace::position(*this);
  for (const auto& [name, part] : detail::StateInPlace::arrays(*this)) {
    Tensor& whole = name == "weights" ? saved.weights
                    : name == "best_weights"
                        ? saved.best_weights
                        : saved.optimizer[name.substr(optimizer_prefix.size())];
    whole = Tensor::empty(model_.weights().shape());
    copy(part.values, whole.slice(0, part.range.begin, part.range.end));
    if (name != "weights") sync_->share_weights(whole);
  }
  use_best_weights(had_best);
  return saved;
}

void Trainer::restore(const TrainerState& state) {
  check_same_origin(state, *this);
  std::map<std::string, ConstView> given{{"weights", state.weights}};
  if (stopping_) given.emplace("best_weights", state.best_weights);
  for (const auto& [name, array] : state.optimizer)
    given.emplace(std::string(optimizer_prefix) + name, array);
  const auto arrays = detail::StateInPlace::arrays(*this);
  const auto fits = [&](const auto& named) {
    return arrays.contains(named.first) && named.second.shape() == model_.weights().shape();
  };
  if (state.steps < 0 || state.steps > scheduled_steps() || given.size() != arrays.size() ||
      !std::ranges::all_of(given, fits)) {
    detail::bad_argument(
        "a state of {} steps and {} weights is not one of this model, optimiser and run",
        state.steps, state.weights.elements());
  }
  for (const auto& [name, part] : arrays)
    copy(given.at(name).slice(0, part.range.begin, part.range.end), part.values);
  detail::StateInPlace::resume_at(*this, state);
}

}  // namespace lockstep
