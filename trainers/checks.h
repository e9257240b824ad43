// Noticing that members disagree, or that a run has diverged.
#pragma once

#include <array>
#include <cmath>

#include <lockstep/tensor/readback.h>

#include "base/errors.h"
#include "base/text.h"
#include "trainers/sampler.h"

struct XXH3_state_s;

namespace lockstep::detail {

/// A collective. The world ranks, in rising order, of the members that pass true.
std::vector<int> ranks_where(const Group& group, bool holds);

/// Named values, such as {"batch size", "256"}. Values are short.
using Facts = std::vector<std::pair<std::string, std::string>>;

/// A collective. If members differ in a fact, all throw the same Error of kind `mismatch`, which
/// says who has what and ends with `advice`.
void check_agreement(const Group& group, const Facts& facts, std::string_view advice);

bool is_finite(const ConstView& x);

/// The `fingerprint` of bytes that come in pieces.
class Hash {
 public:
  Hash();
  void add(const ConstBuffer& piece);
  std::string text() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

/// A collective if the model is divided. Its digest, and whether all its weights are finite.
std::pair<std::string, bool> hash_of_weights(const nn::Model& model);

/// Throws the Error of kind `diverged`.
[[noreturn]] void report_divergence(const std::string& finding, std::vector<int> ranks = {});

/// Brings each step's loss to the host. A GPU would stand idle if the host waited for each, so the
/// latest few steps' figures are kept, and can be looked at late.
class LossMonitor {
 public:
  /// How many later steps may have been taken when one is looked at.
  static constexpr std::int64_t most_lag = 4;

  LossMonitor(Group group, int micro_batches, Device device)
      : group_(std::move(group)),
        own_losses_(Tensor::zeros({std::ssize(figures_), micro_batches}, device)) {}

  /// Where this member leaves the loss of the pass that begins with that micro-batch, so that a bad
  /// one can be traced to it.
  View own_loss(std::int64_t step, std::int64_t micro_batch) {
    return own_losses(step).slice(0, micro_batch, micro_batch + 1);
  }

  void record_loss_sum(std::int64_t step, const ConstView& x, std::int64_t divisor) {
    figures(step).loss_sum.start(x);
    figures(step).divisor = static_cast<double>(divisor);
  }
  void record_norm(std::int64_t step, const ConstView& x) { figures(step).norm.start(x); }

  /// Waits for the losses of the steps before `end`, and puts them into `progress`. Throws if one
  /// of them or a gradient's norm is not finite; that is a collective.
  void review_steps_before(std::int64_t end, const Sampler& sampler, Progress& progress) {
    for (; steps_reviewed < end; ++steps_reviewed) {
      const std::int64_t step = steps_reviewed;
      const double loss_sum = figures(step).loss_sum.value();
      if (!std::isfinite(loss_sum)) {
        // Every member has the same sum, so all come here in the same step.
        const std::vector<int> ranks = ranks_where(group_, !is_finite(own_losses(step)));
        report_divergence(fmt::format("the loss is {} at step {}{}", std::abs(loss_sum), step + 1,
                                      ranks.empty() ? "" : ", on " + name_ranks(ranks)),
                          ranks);
      }
      if (!std::isfinite(figures(step).norm.value()))
        report_divergence(fmt::format("the gradient's norm is not finite at step {}", step + 1));
      const Range samples = sampler.place_in_epoch(step);
      const double divisor = figures(step).divisor;
      epoch_loss_sum = (loss_sum * (static_cast<double>(samples.size()) / divisor)) +
                       (samples.begin == 0 ? 0 : epoch_loss_sum);
      progress.batch_loss = loss_sum / divisor;
      progress.epoch_loss = epoch_loss_sum / static_cast<double>(samples.end);
    }
  }

  /// The gradient's norm in the latest step that was reviewed.
  double norm() { return steps_reviewed > 0 ? figures(steps_reviewed - 1).norm.value() : 0; }

  std::int64_t steps_reviewed = 0;
  double epoch_loss_sum = 0;  ///< Over the reviewed samples of the latest epoch.

 private:
  struct Figures {
    Readback loss_sum;
    Readback norm;
    double divisor = 1;
  };

  Figures& figures(std::int64_t step) { return figures_[step % figures_.size()]; }
  View own_losses(std::int64_t step) { return own_losses_.select(0, step % std::ssize(figures_)); }

  Group group_;
  std::array<Figures, most_lag + 1> figures_;
  Tensor own_losses_;
};

}  // namespace lockstep::detail
