#pragma once

#include <memory>

#include "trainers/sync/plan.h"
#include "trainers/sync/sum_tree.h"

namespace lockstep::detail {

/// The memory in which a step's gradients lie. A slot holds one gradient: the sum for one node of
/// the sum tree. A member has a slot for each of its nodes, or one if it has none. A slot is padded
/// with zeros, so that it can be cut into equal slices for the members.
///
/// The slots of one host's members lie in shared memory. Whoever adds them reads them where they
/// are, so only a host's sums need to be sent.
class Slots {
 public:
  /// A collective. It keeps a reference to the plan, and calls the plan's `share_nothing` if the
  /// system refuses shared memory.
  explicit Slots(SyncPlan& plan);

  /// All members get the same answers from these two.
  bool are_shared() const { return mapping_ != nullptr; }
  bool must_travel() const { return !are_shared() || plan_.hosts.size() > 1; }

  bool is_here(int member) const { return rows_of_member_[member].size() > 0; }

  /// Collectives of this host's members, which return once all of them, or the first, have written.
  /// They exchange only the memory's id, so that a member who is in another sync's step is noticed.
  /// They do nothing if the slots are not shared.
  void wait_for_all();
  void first_waits_for_all();
  void all_wait_for_first();

  /// All of this host's slots, as rows, with their padding.
  View rows() const { return rows_; }

  /// The same for a member of this host.
  View padded(int member) const;
  View slot(int member, std::int64_t index) const {
    return padded(member).select(0, index).slice(0, 0, plan_.whole().end);
  }

  /// That part of every node of this host's members.
  std::vector<Term> terms(const Range& part) const;

  /// The nodes that those add up to.
  const std::vector<Range>& host_nodes() const { return host_nodes_; }

  /// The additions that put that part of host node i into row i.
  std::vector<Addition> plan_host_sums(const Range& part) const;

  /// Where a step's sum goes: this member's first slot or, if they are shared, one more slot that
  /// the whole host reads. A member may then begin its next step while others still read that sum.
  View total() const { return total_; }

 private:
  std::int64_t rows_of(std::span<const int> members) const;
  void share(std::size_t bytes);
  void check_ids() const;

  const SyncPlan& plan_;
  std::vector<Range> host_nodes_;
  std::optional<Group> neighbours_;  ///< The members of this host, if the slots are shared.
  std::int64_t id_ = 0;              ///< Of the shared memory, and the same on all members.
  std::vector<std::int64_t> neighbours_ids_;
  Tensor own_;
  std::shared_ptr<void> mapping_;
  View rows_;
  std::vector<Range> rows_of_member_;  ///< None for the members of other hosts.
  View total_;
};

}  // namespace lockstep::detail
