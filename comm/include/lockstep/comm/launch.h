// Starting any program as the ranks of a job on this host, as `lockstep-run` does.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/base/error.h>
#include <lockstep/base/seconds.h>

namespace lockstep {

/// How many ranks `run` would start if it were given these flags, such as {{"--world-size", "4"}}.
/// Throws an Error of kind `input` if "--world-size", "--backend" or "--timeout" has a bad value.
int world_size_for(const std::map<std::string, std::string>& flags);

/// For `launch_job`.
struct LaunchPlan {
  std::string program;                 ///< Looked for on the PATH, unless it has a slash.
  std::vector<std::string> arguments;  ///< All of argv. If empty, just the program's name.
  int world_size = 1;

  /// Changes to this process's environment. An empty value removes a variable.
  std::map<std::string, std::string> environment;

  /// If set, the ranks' output goes here in whole lines, and not to this process's standard output
  /// and error. `fd` is 1 for output and 2 for errors. The launcher's own lines come from rank -1.
  std::function<void(int rank, int fd, std::string_view lines)> capture;

  /// A job that takes longer is ended.
  std::optional<Seconds> deadline;

  /// If a rank stays suspended for this long before it joins, the job fails and names that rank as
  /// unresponsive. 0 means no limit. LOCKSTEP_HEARTBEAT_LIMIT overrides it.
  Seconds heartbeat_limit{30};

  /// Whether ranks also get RANK, MASTER_PORT and the other variables that torchrun sets.
  bool like_torchrun = false;

  /// How many times the launcher starts new processes in place of lost ranks. It does that only if
  /// the ranks have set `JobOptions::min_world_size`.
  int max_replacements = 0;
};

/// How a launched job ended.
struct LaunchResult {
  int status = 0;                  ///< What `run` would return.
  std::optional<Error> failure;    ///< The job's first cause.
  std::optional<int> stop_signal;  ///< A signal that told this process to stop, if one came.
  std::vector<int> rank_statuses;  ///< Each rank's exit status, or 128+N if signal N ended it.
};

/// Starts the ranks, and waits until they have ended. Meanwhile this process holds the job's store
/// and coordinator, passes the ranks' output on, and prints the job's failure once. No rank
/// outlives this call, or this process. If you call it on the main thread, it also ends the
/// processes that ranks have left behind. Throws Error if the ranks cannot start.
LaunchResult launch_job(const LaunchPlan& plan);

}  // namespace lockstep
