#pragma once

#include <mutex>
#include <unordered_map>

#include <lockstep/comm/job.h>

#include "comm/control/messages.h"
#include "comm/group/signature.h"

namespace lockstep::detail {

/// A rank's record of the calls that it has reached, and of the one that it is in.
///
/// The data path only counts: it reads no clock and makes no text. The link's thread does both,
/// and only for a call that is taking long.
class Ledger {
 public:
  Ledger(int world_size, const JobOptions& options) : world_size_(world_size), options_(options) {}

  /// Returns the signature of a collective. The operation's group must outlive the ledger.
  Signature begin(const Operation& operation);
  void end();

  /// The backend has thrown. The call stays open, so that the coordinator can see it.
  void mark_stalled();

  /// Lets time pass, and returns whether to raise an alarm.
  bool watch(Seconds elapsed);

  Position position() const;

 private:
  int world_size_;
  JobOptions options_;

  mutable std::mutex mutex_;                                  ///< Guards all members below.
  std::unordered_map<std::uint64_t, std::uint64_t> reached_;  ///< By lane.
  Operation call_;
  Signature signature_;
  std::uint64_t calls_ = 0;
  Condition condition_ = Condition::running;
  Seconds waited_{};
  Seconds next_alarm_{};
};

}  // namespace lockstep::detail
