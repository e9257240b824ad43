// The steps that the strategies are made of.
#pragma once

#include "trainers/sync/slots.h"
#include "trainers/sync/sum_tree.h"

namespace lockstep::detail {

/// The sums that a member makes alone: one for each of its nodes, in a slot.
class LocalSums {
 public:
  LocalSums(const SyncPlan& plan, const Slots& slots);

  /// From now on, one call of `compute` is for up to this many micro-batches.
  void plan_calls_of(int most_micro_batches);

  void compute(const GradientSync::ComputeMany& compute);

  /// From inside `compute`, once its output is final from `first` on. Returns from where on the
  /// slots are.
  std::int64_t done_from(std::int64_t first);

  bool is_computing() const { return current_ != nullptr; }

 private:
  /// A node that one call computes, where it goes, and the additions that it makes possible.
  struct Step {
    Range node;
    View out;
    std::vector<Addition> additions;
  };

  /// The first `depth` spare buffers are in use further up the tree.
  void plan_steps(const Range& node, const View& out, std::size_t depth);
  View spare(std::size_t index);

  std::int64_t length_;
  std::vector<Range> nodes_;
  View slots_;
  bool sends_zeros_;  ///< A member with no node takes part in a backend's reduction all the same.
  int most_micro_batches_ = 0;
  std::vector<Tensor> spares_;  ///< About one for each level.
  std::vector<Step> steps_;
  const Step* current_ = nullptr;
  std::int64_t added_from_ = 0;
};

/// A reduce-scatter in the tree's order. A range of the gradient is cut into a slice for each
/// member, who gets that slice of every host's nodes and adds them up. With a node each, a host
/// sends each other host that one's slices once, as in a ring.
class SliceSum {
 public:
  SliceSum(const SyncPlan& plan, Slots& slots, const Range& range);

  /// A collective, once the local sums are final within the range. The second form waits for this
  /// host's members, but not for the network.
  void exchange() const;
  void start_exchange(std::vector<Pending>& in_flight) const;

  /// After either has ended. Leaves this member's slice in its place in the slots' total.
  void add_up() const;

 private:
  /// Every host's first node, or second, and so on.
  struct Round {
    ConstParts out;
    Parts in;
  };

  void make_host_sums() const;

  Group group_;
  Slots* slots_;
  Tensor inbox_;
  std::vector<Addition> host_additions_;  ///< For the slices that this member carries.
  std::vector<Round> rounds_;
  std::vector<Addition> additions_;
};

/// An all-gather within the slots' total, of which each member has made a slice. A slice crosses to
/// each other host once.
class SliceGather {
 public:
  SliceGather(const SyncPlan& plan, Slots& slots, const std::vector<Range>& slices);

  /// A collective. Afterwards nobody reads a slot any more.
  void run() const;

 private:
  Group group_;
  Slots* slots_;
  bool is_empty_;
  ConstParts out_;
  Parts in_;
};

}  // namespace lockstep::detail
