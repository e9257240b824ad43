#pragma once

#include "comm/group/session.h"
#include "comm/launch/placement.h"

namespace lockstep::detail {

/// Joins the job, and sees to it that the job learns of this process's end even if no destructor
/// runs: a call to `exit(0)` counts as finishing, and an uncaught exception as this rank's failure.
std::shared_ptr<Session> join(const Placement& placement, const JobOptions& options);

/// Whether this process has ever joined a job. The second throws if it has.
bool has_joined();
void check_not_joined();

/// Finds the job's server, trying until the start timeout. Throws Error if it is not there, or
/// refuses this rank.
Admission rendezvous(const Placement& placement, const JobOptions& options);

}  // namespace lockstep::detail
