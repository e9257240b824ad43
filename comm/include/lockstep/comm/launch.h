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

/// The flags that every Lockstep program takes, as they were typed.
struct JobFlags {
  std::optional<std::string> world_size;
  std::optional<std::string> backend;
  std::optional<std::string> timeout;

  /// The member for a flag such as "--backend", or null.
  std::optional<std::string>* find(std::string_view name);
};

/// How many ranks `run` would start for these. Throws an Error of kind `input` for a bad value.
int world_size_for(const JobFlags& flags);

/// For `launch_job`.
struct LaunchPlan {
  std::string program;                 ///< Looked for on the PATH, unless it has a slash.
  std::vector<std::string> arguments;  ///< All of argv, so the first is the program's name.
  int world_size = 1;

  /// Changes to this process's environment. An empty value removes a variable.
  std::map<std::string, std::string> environment;

  /// Gets whole lines, with the descriptor that they were meant for. The launcher's own come from
  /// rank -1. Without it, they go to this process's standard output and error.
  std::function<void(int rank, int fd, std::string_view lines)> capture;

  /// A job that takes longer is ended.
  std::optional<Seconds> deadline;
};

/// How a launched job ended.
struct LaunchResult {
  int status = 0;                  ///< What `run` would return.
  std::optional<Error> failure;    ///< The job's first cause.
  std::optional<int> stop_signal;  ///< One that this process got meanwhile.
  std::vector<int> rank_statuses;  ///< Each rank's exit status, or 128+N if signal N ended it.
};

/// Holds the job's store and coordinator, starts its ranks, passes their output on, and prints its
/// failure once. No rank outlives this call, or this process. Throws Error if they cannot start.
LaunchResult launch_job(const LaunchPlan& plan);

}  // namespace lockstep
