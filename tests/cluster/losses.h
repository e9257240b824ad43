// For tests in which a job loses ranks.
#pragma once

#include <csignal>
#include <iterator>
#include <sstream>

#include <fmt/format.h>

#include "tests/cluster/common.h"

namespace lockstep::testing {

/// A run with every kind of state: the optimiser's, and that of early stopping.
inline Command long_training(int epochs = 12) {
  return {built("bin/trainer"),  "--hidden", "48,48",      "--dropout", "0.1",
          "--optimizer",         "adamw",    "--patience", "3",         "--epochs",
          std::to_string(epochs)};
}

inline std::string undisturbed(const Command& training) {
  const ProgramResult result = Program(training + Command{"--world-size", "1"}).wait();
  EXPECT_THAT(result.out, ::testing::StartsWith("digest "));
  return result.out;
}

/// A launcher's processes, oldest first.
inline std::vector<int> children_of(const Program& launcher) {
  std::istringstream list(read_file(fmt::format("/proc/{0}/task/{0}/children", launcher.pid())));
  return {std::istream_iterator<int>(list), {}};
}

inline const Program::Environment quick_heartbeats{{"LOCKSTEP_HEARTBEAT_LIMIT", "1.5"}};

}  // namespace lockstep::testing
