// How the survivors of a broken job find each other. They have lost their store, so each
// process listens on a port of its own, at which the others can read its status.
#pragma once

#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "comm/net/event_loop.h"
#include "comm/net/sockets.h"

namespace lockstep::detail {

/// A leader's list of who is in the next job. Processes are known by the ranks that they had in the
/// first job.
struct Invitation {
  std::vector<int> members;  ///< In the order of their new ranks.
  std::vector<int> rounds;   ///< Each member's `round`, so that none accepts an old invitation.
  std::string store;         ///< Where the job's store is.
  std::string refusal;       ///< If there is no next job: why not.

  static auto fields(auto& self) {
    return std::tie(self.members, self.rounds, self.store, self.refusal);
  }
};

/// Where a process stands in its search for the next job.
struct RegroupStatus {
  static constexpr int nobody = -1;

  int round = 0;              ///< How many times it has looked for a next job.
  int leader = nobody;        ///< While it looks: whose invitation it waits for.
  std::vector<int> partners;  ///< The only ones with whom it would go on.
  Invitation invitation;      ///< The latest that it has made as a leader.

  static auto fields(auto& self) {
    return std::tie(self.round, self.leader, self.partners, self.invitation);
  }
};

/// Answers a caller's offer with its own, and with the status in a sealed message. So only a
/// process that knows `secret` can read a status, or make one that a reader believes.
class StatusPort {
 public:
  /// `loop` answers the connections, so it may not run once this is gone. Readers must give the
  /// same `address`.
  StatusPort(EventLoop& loop, const std::string& address, const std::string& secret);

  int port() const { return local_port(listener_); }

  /// Safe from any thread.
  void publish(const RegroupStatus& status);

  /// Throws std::runtime_error. A std::system_error of `connection_refused` means that the port's
  /// process has ended.
  static RegroupStatus read(const std::string& address, int port, const std::string& secret,
                            Seconds patience);

 private:
  void answer(const Descriptor& reader);

  Descriptor listener_;
  std::string secret_;
  std::mutex mutex_;
  std::string published_;  ///< Guarded by `mutex_`.
};

}  // namespace lockstep::detail
