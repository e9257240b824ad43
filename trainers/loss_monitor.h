// Noticing that a run has diverged.
#pragma once

#include <array>

#include <lockstep/tensor/readback.h>

#include "trainers/sampler.h"

namespace lockstep::detail {

bool is_finite(const ConstView& x);

/// Throws the Error of kind `diverged`.
[[noreturn]] void report_divergence(const std::string& finding, std::vector<int> ranks = {});

/// Brings each step's loss to the host. A GPU would stand idle if the host waited for each, so the
/// latest few steps' figures are kept, and can be looked at late.
class LossMonitor {
 public:
  /// How many later steps may have been taken when one is looked at.
  static constexpr std::int64_t most_lag = 4;

  LossMonitor(Group group, int micro_batches, Device device);

  /// Where this member leaves the loss of the pass that begins with that micro-batch, so that a bad
  /// one can be traced to it.
  View own_loss(std::int64_t step, std::int64_t micro_batch) {
    return own_losses(step).slice(0, micro_batch, micro_batch + 1);
  }

  void record_loss_sum(std::int64_t step, const ConstView& x) { figures(step).loss_sum.start(x); }
  void record_norm(std::int64_t step, const ConstView& x) { figures(step).norm.start(x); }

  /// Waits for the losses of the steps before `end`, and puts them into `progress`. Throws if one
  /// of them or a gradient's norm is not finite; that is a collective.
  void review_steps_before(std::int64_t end, const Sampler& sampler, Progress& progress);

  /// The gradient's norm in the latest step that was reviewed.
  double norm() { return steps_reviewed > 0 ? figures(steps_reviewed - 1).norm.value() : 0; }

  std::int64_t steps_reviewed = 0;
  double epoch_loss_sum = 0;  ///< Over the reviewed samples of the latest epoch.

 private:
  struct Figures {
    Readback loss_sum;
    Readback norm;
  };

  Figures& figures(std::int64_t step) { return figures_[step % figures_.size()]; }
  View own_losses(std::int64_t step) { return own_losses_.select(0, step % std::ssize(figures_)); }
  double checked_loss_sum(std::int64_t step);

  Group group_;
  std::array<Figures, most_lag + 1> figures_;
  Tensor own_losses_;
};

}  // namespace lockstep::detail
