#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include <lockstep/comm/job.h>

#include "comm/control/position.h"
#include "comm/group/signature.h"

namespace lockstep::detail {

/// How long one call has taken. The data path only resets it, and reads no clock.
struct Stopwatch {
  /// Lets time pass, and returns whether to raise an alarm.
  bool watch(Seconds elapsed, const Operation& call, const JobOptions& options);

  /// The call has gone wrong. It stays open, so that the coordinator can see it.
  void mark_stalled() { condition = std::max(condition, Condition::stalled); }

  Condition condition = Condition::calling;
  Seconds waited{};
  Seconds next_alarm{};
};

/// Tells a strand from the rank's others, in the same way on all its members.
struct StrandName {
  std::uint64_t id = 0;
  int number = 0;  ///< Among the independent groups with the same members, from 1.
};

CallText text_of(const Operation& call, const StrandName& strand, int world_size);

/// The meeting of a message between two world ranks, without its place on a lane.
Meeting meeting_of_message(const Operation& call, bool is_sent, int from, int to);

/// A strand's record of the calls that it has reached, and of the one that it is in.
///
/// The data path only counts, and makes no text. The link's thread does that, and only for a call
/// that is taking long.
class Ledger {
 public:
  Ledger(const StrandName& strand, int world_size) : strand_(strand), world_size_(world_size) {}

  /// Returns the signature of a collective. The operation's group must outlive the ledger.
  Signature begin(const Operation& operation);
  void end() { is_open_.store(false, std::memory_order_release); }

  // As in Stopwatch.
  void mark_stalled();
  bool watch(Seconds elapsed, const JobOptions& options);

  void add_to(Position& position, bool is_awaited) const;

 private:
  std::uint64_t lane_of(const Membership& group) const { return group.id ^ strand_.id; }
  Meeting meeting_of_collective() const;

  StrandName strand_;
  int world_size_;

  mutable std::mutex mutex_;                                  ///< Guards all members below.
  std::unordered_map<std::uint64_t, std::uint64_t> reached_;  ///< By lane.
  std::uint64_t* collectives_ = nullptr;  ///< The count in `reached_` for the group of `call_`.
  Operation call_;
  Signature signature_;
  std::atomic<bool> is_open_ = false;  ///< `end` clears it without the lock, to save time.
  Stopwatch stopwatch_;
};

/// What `from` sends to `to` on a strand. Ids are hashes, and will not collide with these numbers.
inline std::uint64_t message_lane(const StrandName& strand, int from, int to) {
  return strand.id ^ (static_cast<std::uint64_t>(from) << 32 | static_cast<std::uint64_t>(to));
}

}  // namespace lockstep::detail
