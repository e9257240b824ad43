#pragma once

#include <lockstep/comm/carryover.h>
#include <lockstep/trainers/trainer.h>

#include "trainers/checks.h"
#include "trainers/early_stopping.h"
#include "trainers/feed.h"
#include "trainers/sampler.h"

namespace lockstep {

/// A Trainer's parts, each made from those above it. trainer_setup.cc sets them up, trainer.cc
/// takes steps with them, and trainer_state.cc saves and restores them.
struct Trainer::Loop {
  void take_step();
  std::int64_t count_targets();  ///< A collective. In this step's whole batch.
  void compute_gradient(const Range& micro_batches, const View& out, const View& own_loss,
                        const nn::BackwardProgress& on_progress);
  int choose_pass_length() const;  ///< In trainer_setup.cc.
  void verify_gradient();          ///< In verifier.cc.

  /// Puts into `progress` how far the run has come.
  void count_steps(std::int64_t steps) {
    progress.steps = steps;
    progress.epoch = sampler.epochs_begun_in(steps);
    progress.samples = sampler.samples_before(steps);
  }

  /// Puts into `progress` where `fit` will stop.
  void plan_steps();

  std::int64_t scheduled_steps() const {
    return options.total_steps.value_or(options.epochs * sampler.steps_per_epoch());
  }

  View owned_weights() const {
    return model.weights().slice(0, sync->owned().begin, sync->owned().end);
  }

  /// Whether the weights may be updated before the host has seen the step's loss. Ranks that may
  /// regroup go on with their weights, which must never take a sum that was cut off.
  bool may_run_ahead() const {
    return model.device() == Device::cuda && Carryover::of(group) == nullptr;
  }

  StateInPlace::Arrays arrays(bool model_has_best) const;
  StateInPlace unchecked_state(const Trainer& trainer) const;

  Group group;
  nn::Model& model;
  const nn::Loss& loss;
  nn::Optimizer& optimizer;
  const Dataset& all_data;
  TrainerOptions options;

  /// The loss rides behind the gradient, so it is summed in the same order.
  std::unique_ptr<GradientSync> sync = make_gradient_sync(group, model.weights().elements(),
                                                          {.strategy = options.sync,
                                                           .sum_order = options.sum_order,
                                                           .micro_batches = options.micro_batches,
                                                           .extras = 1,
                                                           .device = model.device()});
  std::unique_ptr<detail::EarlyStopping> stopping =
      options.patience
          ? std::make_unique<detail::EarlyStopping>(all_data, options.seed, model, *sync)
          : nullptr;
  const Dataset& data = stopping ? stopping->training() : all_data;
  detail::Sampler sampler{data.size(), options};
  detail::Feed feed{data, model.device()};
  detail::LossMonitor monitor{group, sync->micro_batches(), model.device()};

  nn::Context context = nn::Context();
  int pass_length = 0;       ///< How many micro-batches share a pass. The first step chooses it.
  std::int64_t divisor = 1;  ///< Of this step's summed losses.
  ConstView gradient;
  Tensor gradient_norm = Tensor::empty({}, model.device());

  Progress progress;
  bool was_interrupted = false;  ///< As in the TrainerState that was restored.
  bool is_updating = false;      ///< If a step ends like this, it has done a part of its update.
};

}  // namespace lockstep
