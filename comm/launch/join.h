#pragma once

#include "comm/group/session.h"
#include "comm/launch/placement.h"

namespace lockstep::detail {

/// Joins the job, and sees to it that the job learns of this process's end even if no destructor
/// runs: a call to `exit(0)` counts as finishing, and an uncaught exception as this rank's failure.
std::shared_ptr<Session> join(const Placement& placement, const JobOptions& options);

/// Whether this process has ever joined a job.
bool has_joined();

struct Secret {
  std::string text;
  std::string advice;  ///< For a rank that is refused: where its secret is from, and what to do.
};

/// The placement's token if it has one. Otherwise ranks share the text of ~/.lockstep-secret,
/// which is made if it is missing. Throws an Error of kind `startup` if that file cannot be made or
/// read, or if other users could know it.
Secret find_secret(const Placement& placement);

/// Finds the job's server, trying until the start timeout. Throws Error if it is not there, or
/// refuses this rank.
Admission rendezvous(const Placement& placement, const JobOptions& options);

}  // namespace lockstep::detail
