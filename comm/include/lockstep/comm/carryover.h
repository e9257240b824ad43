#pragma once

#include <any>
#include <map>
#include <string>

#include <lockstep/base/error.h>
#include <lockstep/comm/group.h>

namespace lockstep {

/// What `run` keeps for its body from one job to the next, when ranks regroup. Each process has its
/// own. A variable outside the body lasts too, but code that is given only a Group can reach this.
struct Carryover {
  /// Null unless the job has a `JobOptions::min_world_size`.
  static Carryover* of(const Group& group);

  std::map<std::string, std::any> values;

  /// Whether this process was started in place of a lost one, and so began with no values.
  bool is_replacement = false;
};

/// Whether the ranks that are left will try to regroup after `cause`, which a call has thrown. If
/// so, this rank leaves the broken job now. Call it before you copy anything from a GPU, since the
/// broken job's calls may block the GPU until then. Afterwards, throw `cause` on.
bool leave_to_regroup(const Group& group, const Error& cause);

}  // namespace lockstep
