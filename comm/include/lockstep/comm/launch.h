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

/// How many ranks `run` would start for flags such as {"--world-size", "4"}. Throws an Error of
/// kind `input` for a bad value of that, of "--backend" or of "--timeout".
int world_size_for(const std::map<std::string, std::string>& flags);

/// For `launch_job`.
struct LaunchPlan {
  std::string program;                 ///< Looked for on the PATH, unless it has a slash.
  std::vector<std::string> arguments;  ///< All of argv. If empty, just the program's name.
  int world_size = 1;

  /// Changes to this process's environment. An empty value removes a variable.
  std::map<std::string, std::string> environment;

  /// Gets whole lines, with the descriptor that they were meant for. The launcher's own come from
  /// rank -1. Without it, they go to this process's standard output and error.
  std::function<void(int rank, int fd, std::string_view lines)> capture;

  /// A job that takes longer is ended.
  std::optional<Seconds> deadline;

  /// A rank that stays suspended for this long before it joins is named as unresponsive. 0 lifts
  /// the limit, and LOCKSTEP_HEARTBEAT_LIMIT overrides it.
  Seconds heartbeat_limit{30};

  /// Whether ranks also get RANK, MASTER_PORT and the other variables that torchrun sets.
  bool like_torchrun = false;

  /// For ranks with a `JobOptions::min_world_size`: how many times those that are lost are
  /// replaced.
  int max_replacements = 0;
};

/// How a launched job ended.
struct LaunchResult {
  int status = 0;                  ///< What `run` would return.
  std::optional<Error> failure;    ///< The job's first cause.
  std::optional<int> stop_signal;  ///< One that this process got meanwhile.
  std::vector<int> rank_statuses;  ///< Each rank's exit status, or 128+N if signal N ended it.
};

/// Holds the job's store and coordinator, starts its ranks, passes their output on, and prints its
/// failure once. No rank outlives this call, or this process. Called on the main thread, it also
/// ends the processes that ranks have left behind. Throws Error if the ranks cannot start.
LaunchResult launch_job(const LaunchPlan& plan);

}  // namespace lockstep
