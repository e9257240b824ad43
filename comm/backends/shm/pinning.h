#pragma once

#include "base/os/cores.h"
#include "comm/backends/shm/waiter.h"
#include "comm/group/backend.h"

namespace lockstep::detail::shm {

/// Which core each rank of a job runs on.
struct Pinning {
  Patience patience = Patience::none;
  CoreClaim claim;  ///< Only on rank 0.
  std::unique_ptr<Pin> pin;
};

/// Every rank calls this, on the thread that computes.
///
/// Two ranks that wait for each other look idle enough for the scheduler to put them on one core.
/// So each is pinned, unless another launcher has placed them, another job has the cores, or the
/// ranks do not divide evenly among them.
Pinning pin_ranks(const BackendSetup& setup);

}  // namespace lockstep::detail::shm
