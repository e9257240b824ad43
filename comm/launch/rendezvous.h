#pragma once

#include <memory>

#include <lockstep/comm/job.h>

#include "comm/control/server.h"
#include "comm/launch/placement.h"
#include "comm/net/descriptor.h"

namespace lockstep::detail {

struct Rendezvous {
  std::unique_ptr<Server> server;  ///< If it falls to this rank to hold the store.
  Descriptor socket;               ///< To the server, which has admitted this rank.
};

/// Finds the job's server, trying until the start timeout. Throws Error if it is not there, or
/// refuses this rank.
Rendezvous rendezvous(const Placement& placement, const JobOptions& options);

}  // namespace lockstep::detail
