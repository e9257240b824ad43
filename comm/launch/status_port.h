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

/// Sends the status to whoever connects. It reads nothing from them, and a status holds no secret.
class StatusPort {
 public:
  /// `loop` answers the connections, so it may not run once this is gone. `tag` is sent first, and
  /// tells a reader that no other job has taken over the port's number.
  StatusPort(EventLoop& loop, const std::string& address, std::string tag);

  int port() const { return local_port(listener_); }

  /// Safe from any thread.
  void publish(const RegroupStatus& status);

  /// Throws std::runtime_error. A std::system_error of `connection_refused` means that the port's
  /// process has ended.
  static RegroupStatus read(const std::string& address, int port, const std::string& tag,
                            Seconds patience);

 private:
  Descriptor listener_;
  std::string tag_;
  std::mutex mutex_;
  std::string published_;  ///< Guarded by `mutex_`.
};

}  // namespace lockstep::detail
