#pragma once

#include "comm/group/session.h"
#include "comm/launch/placement.h"

namespace lockstep::detail {

/// Joins the job, and sees to it that the job learns of this process's end even if no destructor
/// runs: a call to `exit(0)` counts as finishing, and an uncaught exception as this rank's failure.
std::shared_ptr<Session> join(const Placement& placement, const JobOptions& options);

/// The part of that which is needed sooner: an uncaught Error is printed plainly, with its status.
void watch_for_uncaught_exceptions();

/// Another part of it. Exit handlers run last first, so call it again once the backend's libraries
/// have added theirs: leaving needs them alive.
void leave_at_exit();

/// Leaves the job. If it has failed and the rank's code was never told, the process will not exit
/// with status 0.
void leave(Session& session);

/// Whether it has joined a job and not left it, and whether it has ever joined one.
bool is_in_job();
bool has_joined();

/// Throws if it ever has.
void check_not_joined();

/// Finds the job's server, trying until the start timeout. Throws Error if it is not there, or
/// refuses this rank.
Admission rendezvous(const Placement& placement, const JobOptions& options);

}  // namespace lockstep::detail
