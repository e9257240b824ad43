// Collectives and messages through the region.
#pragma once

#include "comm/backends/shm/rounds.h"
#include "comm/group/direct_exchange.h"

namespace lockstep::detail::shm {

/// Moves the data of a collective through the slots.
class Collectives {
 public:
  Collectives(const Region& region, Waiter& waiter, int rank) : rounds_(region, waiter, rank) {}

  void run(const Operation& call, const Signature& signature);

 private:
  void exchange(const Operation& call);
  void run_in_slices(const Operation& call);

  Rounds rounds_;
  DirectExchange direct_;
};

/// Runs a send, a receive or both. A message passes in pieces through its sender's two send
/// buffers, and the send ends when the last piece has been read.
void pass_messages(const Operation& call, const Region& region, Waiter& waiter);

}  // namespace lockstep::detail::shm
