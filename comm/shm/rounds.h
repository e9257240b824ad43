#pragma once

#include <span>
#include <vector>

#include "comm/group/operation.h"
#include "comm/shm/waiter.h"

namespace lockstep::detail::shm {

/// A collective is a series of rounds. In each, a member fills an outbox, leaves a note for every
/// other member, waits for theirs, and reads their outboxes. Every note carries the signature.
///
/// A member's note also shows that it has done with the round before, so two outboxes in turn are
/// enough. Only on turning to other members must a rank wait to hear that the last have read.
class Rounds {
 public:
  Rounds(const Region& region, Waiter& waiter, int rank)
      : region_(region), waiter_(waiter), rank_(rank), notes_with_(region.ranks()) {}

  void begin(const Membership& group, const Signature& signature);

  /// This member's, for the coming round.
  std::byte* outbox() const { return region_.outbox(rank_, rounds_); }

  /// Stands in for it, in that round.
  std::byte* room_in_notes() {
    rides_ = true;
    return riding_.data();
  }

  /// Returns whether any member needs `more`. Throws Disagreement if the signatures differ.
  bool meet(bool more);

  /// By member, until the next meeting.
  std::span<const std::byte* const> outboxes() const { return outboxes_; }

  /// This member has read all that it needs.
  void end();

  /// Blocks until nobody reads this rank's outboxes.
  void await_readers();

 private:
  const Region& region_;
  Waiter& waiter_;
  int rank_;
  std::uint64_t rounds_ = 0;
  std::vector<std::uint64_t> notes_with_;  ///< By world rank. As many go each way.

  std::uint64_t group_id_ = 0;
  std::vector<int> members_;
  std::vector<int> peers_;  ///< The members but for this one.
  Signature signature_;
  bool rides_ = false;
  decltype(Note::data) riding_{};
  std::vector<const std::byte*> outboxes_;
};

}  // namespace lockstep::detail::shm
