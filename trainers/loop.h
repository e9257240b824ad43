#pragma once

#include <lockstep/trainers/trainer.h>

#include "trainers/early_stopping.h"
#include "trainers/feed.h"
#include "trainers/loss_monitor.h"
#include "trainers/sampler.h"

namespace lockstep {

/// A Trainer's parts. trainer_setup.cc makes them, trainer.cc takes steps with them, and
/// trainer_state.cc saves and restores them.
struct Trainer::Loop {
  Loop(Group members, nn::Model& to_train, const nn::Loss& to_lower, nn::Optimizer& updater,
       const Dataset& all_data, TrainerOptions checked_options);

  void take_step();
  void compute_gradient(const Range& micro_batches, const View& out, const View& own_loss,
                        const nn::BackwardProgress& on_progress);
  int choose_pass_length() const;  ///< In passes.cc.
  void verify_gradient();          ///< In verifier.cc.

  /// These bring `progress` up to date: how far the run has come, and where `fit` will stop.
  void count_steps(std::int64_t steps);
  void plan_steps();

  std::int64_t scheduled_steps() const;
  View owned_weights() const;

  /// Whether the weights may be updated before the host has seen the step's loss.
  bool may_run_ahead() const;

  StateInPlace::Arrays arrays(bool model_has_best) const;
  StateInPlace unchecked_state(const Trainer& trainer) const;

  Group group;
  nn::Model& model;
  const nn::Loss& loss;
  nn::Optimizer& optimizer;
  TrainerOptions options;

  std::unique_ptr<GradientSync> sync;
  std::unique_ptr<detail::EarlyStopping> stopping;  ///< Only with a `patience`.
  const Dataset& data;
  detail::Sampler sampler;
  detail::Feed feed;
  detail::LossMonitor monitor;

  nn::Context context;
  int pass_length = 0;  ///< How many micro-batches share a pass. The first step chooses it.
  ConstView gradient;
  Tensor gradient_norm;

  Progress progress;
  bool was_interrupted = false;  ///< As in the TrainerState that was restored.
  bool is_updating = false;      ///< If a step ends like this, it has done a part of its update.
};

}  // namespace lockstep
