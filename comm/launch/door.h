// How the survivors of a broken job find each other. They have lost their store, so each has a
// door: a port at which anyone can read its notice.
#pragma once

#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "comm/net/event_loop.h"
#include "comm/net/sockets.h"

namespace lockstep::detail {

/// A leader's call to the next job. Processes go by the ranks that they had in the first job.
struct Invitation {
  std::vector<int> members;  ///< In the order of their new ranks.
  std::vector<int> rounds;  ///< For each: the round in which it answered, so that none comes twice.
  std::string store;        ///< Where the job's store is.
  std::string refusal;      ///< Instead of that: why there is no next job.

  static auto fields(auto& self) {
    return std::tie(self.members, self.rounds, self.store, self.refusal);
  }
};

struct Notice {
  static constexpr int nobody = -1;

  int round = 0;              ///< How many times its owner has looked for a next job.
  int leader = nobody;        ///< While it looks: whose invitation it waits for.
  std::vector<int> partners;  ///< The only ones with whom it would go on.
  Invitation invitation;      ///< Its own latest.

  static auto fields(auto& self) {
    return std::tie(self.round, self.leader, self.partners, self.invitation);
  }
};

/// It reads nothing from its visitors, and shows no secret.
class Door {
 public:
  /// `loop` answers visitors, and may not run once this is gone. Only a reader who knows `tag`
  /// takes this door for the one that it wants.
  Door(EventLoop& loop, const std::string& address, std::string tag);

  int port() const { return local_port(listener_); }

  /// Safe from any thread.
  void show(const Notice& notice);

  /// Throws std::runtime_error. A std::system_error of `connection_refused` means that the door's
  /// process has ended.
  static Notice read(const std::string& address, int port, const std::string& tag,
                     Seconds patience);

 private:
  Descriptor listener_;
  std::string tag_;
  std::mutex mutex_;
  std::string shown_;  ///< Guarded by `mutex_`.
};

}  // namespace lockstep::detail
