#pragma once

#include <memory>

#include "trainers/sync/plan.h"

namespace lockstep::detail {

/// The memory in which a step's gradients lie. A member has a slot for each of its nodes, or one if
/// it has none. A slot is padded with zeros to a whole slice for each member.
///
/// On one host, all members' slots lie in shared memory. Whoever adds them then reads them where
/// they are, and nothing needs to be sent.
class Slots {
 public:
  /// A collective.
  explicit Slots(const SyncPlan& plan);

  bool are_shared() const { return mapping_ != nullptr; }

  /// Collectives for shared slots, which return once all members, or the root, have written. In
  /// place of gradients they move the memory's id, so that they pair with no other sync's.
  void wait_for_all();
  void root_waits_for_all(int root);
  void all_wait_for(int root);

  /// As rows, with their padding. Another member's can be had only if they are shared.
  View padded(int member) const { return rows_.at(member); }
  View slot(int member, std::int64_t index) const {
    return padded(member).select(0, index).slice(0, 0, length_);
  }

  /// Where a step's sum goes: this member's first slot or, if they are shared, one more slot that
  /// all read. A member may then begin its next step while others still read the last one's sum.
  View total() const { return total_; }

 private:
  void share(const SyncPlan& plan, std::size_t bytes);
  void check_ids() const;

  Group group_;
  std::int64_t length_;
  std::int64_t id_ = 0;  ///< Of the shared memory, and the same on all members.
  std::vector<std::int64_t> everyones_ids_;
  Tensor own_;
  std::shared_ptr<void> mapping_;
  std::vector<View> rows_;  ///< By member.
  View total_;
};

}  // namespace lockstep::detail
