#pragma once

#include "base/gpu/memory.h"
#include "comm/backends/nccl/communicators.h"

namespace lockstep::detail {

/// Turns a collective on GPU buffers into NCCL calls on the comm stream.
class NcclCollectives {
 public:
  /// `communicator` is that of `call.group`, which has at least two members.
  void queue(const Operation& call, ncclComm_t communicator, Communicators& communicators);

 private:
  void all_gather(const Operation& call, ncclComm_t communicator, Communicators& communicators);
  void reduce(const Operation& call, ncclComm_t communicator, Communicators& communicators);
  void reduce_scatter(const Operation& call, ncclComm_t communicator, Communicators& communicators);

  Scratch scratch_;
};

/// For use inside `Communicators::submit`. With no elements they do nothing.
void queue_send(const ConstBuffer& data, int to, ncclComm_t communicator);
void queue_recv(const Buffer& data, int from, ncclComm_t communicator);

}  // namespace lockstep::detail
