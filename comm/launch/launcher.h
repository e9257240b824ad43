#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "comm/control/messages.h"
#include "comm/launch/process.h"

namespace lockstep::detail {

struct LaunchPlan {
  Command command;
  int world_size = 1;

  /// Where whole lines go, with the descriptor that they were meant for. The launcher's own come
  /// from rank -1. If there is none, they go to this process's standard output and error.
  std::function<void(int rank, int fd, std::string_view lines)> capture;

  /// A job that takes longer is ended.
  std::optional<Seconds> deadline;
};

struct LaunchResult {
  int status = 0;  ///< For the launcher's own exit.
  std::optional<Failure> failure;
  std::optional<int> stop_signal;  ///< One that the launcher itself got.
  std::vector<int> wait_statuses;  ///< By rank.
};

/// Runs a job on this host: holds its store and coordinator, starts its ranks, passes their output
/// on, and prints its failure once. No rank outlives this call, or this process.
///
/// Throws Error if the ranks cannot be started.
LaunchResult launch(const LaunchPlan& plan);

}  // namespace lockstep::detail
