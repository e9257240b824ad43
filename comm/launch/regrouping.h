// Going on after a loss. The survivors leave the broken job, and form a new one among themselves.
#pragma once

#include <memory>

#include "comm/group/session.h"
#include "comm/launch/placement.h"
#include "comm/launch/status_port.h"

namespace lockstep::detail {

/// Whether ranks died or fell silent. The others can go on after that, whereas any other failure
/// would happen again in the next job.
bool is_loss(const Error& cause);

/// Why `survivors` may not go on, or "" if they are enough.
std::string why_too_few(const std::vector<int>& survivors, int min_world_size);

/// How a process finds its next job.
class Regrouping {
 public:
  virtual ~Regrouping() = default;

  /// Called once all ranks of the latest job have joined it, and once all have connected to each
  /// other.
  virtual void has_joined() {}
  virtual void has_connected() {}

  /// Blocks until that is decided. It may change the `options` for the next job. Returns nothing
  /// if the process must stop. The reason for that is printed by whoever decides.
  virtual std::optional<Placement> after(const Error& cause, JobOptions& options) = 0;
};

/// Lockstep's launcher sees every process, so it decides. The ranks read its decision at
/// LOCKSTEP_STATUS_PORT.
std::unique_ptr<Regrouping> ask_launcher(const Placement& first);

/// Elsewhere the ranks decide among themselves. Every rank calls this, in its first job.
std::unique_ptr<Regrouping> hold_roll_calls(Session& first, const Placement& placement);

/// Pauses between two reads of a status port. The more `looks` there have been, the longer.
void pause_after(int looks);

}  // namespace lockstep::detail
