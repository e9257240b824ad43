#pragma once

#include <vector>

#include "trainers/sync/local_sums.h"

namespace lockstep::detail {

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
