#pragma once

#include <deque>

#include "trainers/feed.h"
#include "trainers/layout/grid.h"

namespace lockstep::detail {

/// What the passes of one step have in common. Nothing in it depends on the rank.
struct StepPlan {
  std::int64_t step = 0;
  std::span<const std::int64_t> batch;
  int micro_batches = 1;
  std::int64_t divisor = 1;  ///< Of the summed losses.

  /// The positions in the batch of those micro-batches' samples.
  Range samples_in(const Range& node) const {
    if (node.size() == 0) return {};
    return {share_of(std::ssize(batch), micro_batches, node.begin).begin,
            share_of(std::ssize(batch), micro_batches, node.end - 1).end};
  }
};

/// Computes the gradients of a replica's micro-batches, as far as this rank's part of the model
/// goes.
class Passes : public StagePasses {
 public:
  /// `grid` is null for a whole model.
  Passes(const nn::Model& model, const nn::Loss& loss, const Dataset& data,
         const TrainerOptions& options, Grid* grid);

  StepPlan plan;

  /// The micro-batches of each pass that is to come. A pipeline runs ahead through them.
  std::vector<Range> nodes;

  /// Ends that pass. It writes the `gradient`, unless Shards take that, and the sum of its losses
  /// into both `loss` and `own_loss`.
  struct Outputs {
    View gradient;
    View loss;
    View own_loss;
    nn::BackwardProgress on_progress;
  };
  void finish(int pass, Outputs outputs);

  /// For a GradientSync, which gives this replica its micro-batches in order. A pipeline must know
  /// them all beforehand. The loss rides behind the gradient in `out`, so it is summed alike.
  void plan_pipeline(const Group& replicas);
  void compute(const Range& node, const View& out, const View& own_loss,
               nn::BackwardProgress on_progress);

  Feed& feed() { return flights_.front().feed; }

 private:
  /// What a pass keeps from its start to its end.
  struct Flight {
    Feed feed;
    nn::Context context = nn::Context();
    std::array<std::int64_t, nn::Pass::most_micro_batches> ends{};
    std::optional<nn::Loss::Result> loss;  ///< Only the last stage has one.
  };

  int count() const override { return static_cast<int>(nodes.size()); }
  bool is_idle(int pass) const { return plan.samples_in(nodes[pass]).size() == 0; }
  std::int64_t samples_of(int pass) const override {
    return is_idle(pass) ? 1 : plan.samples_in(nodes[pass]).size();
  }
  nn::Context& context_of(int pass) override { return flights_[pass % flights_.size()].context; }
  ConstView forward(int pass) override;
  ConstView backward(int pass, const ConstView& output_gradient) override;

  const nn::Model& model_;
  const nn::Loss& loss_;
  const TrainerOptions& options_;
  Grid* grid_;
  std::deque<Flight> flights_;
  Outputs outputs_;
};

}  // namespace lockstep::detail
