// The two kinds of sum that the strategies are made of.
#pragma once

#include "trainers/sync/plan.h"
#include "trainers/sync/sum_tree.h"

namespace lockstep::detail {

/// The sums that a member makes alone: one for each of its nodes, in a slot.
class LocalSums {
 public:
  explicit LocalSums(const SyncPlan& plan);

  void compute(const GradientSync::Compute& compute);

  /// From inside `compute`, once the micro-batch is final from `first` on. Returns from where on
  /// the slots are.
  std::int64_t done_from(std::int64_t first);

  /// The slots in use, as rows. They are padded with zeros to a whole slice for each member.
  View used_slots() { return slots_.slice(0, 0, nodes_); }
  View padded_slot(std::int64_t index) { return slots_.select(0, index); }

  /// A member with no node has slot 0 too, and under SumOrder::any `compute` zeroes it.
  View slot(std::int64_t index) { return padded_slot(index).slice(0, 0, length_); }

 private:
  /// A micro-batch, where it goes, and the additions that it makes possible.
  struct Step {
    int micro_batch;
    View out;
    std::vector<Addition> additions;
  };

  /// The first `depth` spare buffers are in use further up the tree.
  void plan_steps(const Range& node, const View& out, std::size_t depth);
  View spare(std::size_t index);

  std::int64_t length_;
  std::int64_t nodes_;
  bool sends_zeros_;
  Tensor slots_;
  std::vector<Tensor> spares_;  ///< About one for each level.
  std::vector<Step> steps_;
  const Step* current_ = nullptr;
  std::int64_t added_from_ = 0;
};

/// A reduce-scatter in the tree's order. A range of the gradient is cut into a slice for each
/// member, who is sent that slice of everyone's nodes and adds them up. With a node each, a member
/// sends (n-1)/n of the range, as in a ring.
class SliceSum {
 public:
  SliceSum(const SyncPlan& plan, LocalSums& local, const Range& range);

  /// A collective, once the local sums are final within the range.
  void exchange() const;
  void start_exchange(std::vector<Pending>& in_flight) const;

  /// After either has ended. Leaves this member's slice of the total in its place in slot 0.
  void add_up() const;

 private:
  /// Every member's first node, or second, and so on.
  struct Round {
    ConstParts out;
    Parts in;
  };

  Group group_;
  Tensor inbox_;
  std::vector<Round> rounds_;
  std::vector<Addition> additions_;
};

}  // namespace lockstep::detail
