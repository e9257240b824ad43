#pragma once

#include "comm/group/operation.h"
#include "comm/shm/waiter.h"

namespace lockstep::detail::shm {

/// Runs a send, a receive or both. A message passes in pieces through its sender's two outboxes,
/// and the send ends when the last piece has been read.
void pass_messages(const Operation& call, const Region& region, Waiter& waiter);

}  // namespace lockstep::detail::shm
