#pragma once

#include "comm/net/sockets.h"

namespace lockstep::detail {

/// Just enough of a client for PyTorch's TCPStore to pass one value through torchrun's agent, which
/// holds MASTER_PORT. Failures are std::system_error.
class AgentStore {
 public:
  AgentStore(const std::string& host, int port, Deadline deadline);

  void set(const std::string& key, const std::string& value);

  /// Does not wait: a missing key reads as empty.
  std::string get(const std::string& key);

  /// The address by which this host reached the agent.
  std::string own_address() const { return local_address(socket_); }

 private:
  Deadline deadline_;
  Descriptor socket_;
};

}  // namespace lockstep::detail
