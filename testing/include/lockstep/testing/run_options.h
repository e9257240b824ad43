#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/comm/job.h>

namespace lockstep::testing {

/// What happens to `rank` just before its `call`-th call, counted from 1. Every collective, send
/// and receive on any group counts, and so does the forming of a group.
struct Fault {
  enum class Kind : std::uint8_t { kill, freeze, delay };

  /// By SIGKILL.
  static Fault kill(int rank, std::int64_t call) { return {Kind::kill, rank, call}; }

  /// By SIGSTOP. The job notices after its `heartbeat_limit`, so lower that.
  static Fault freeze(int rank, std::int64_t call) { return {Kind::freeze, rank, call}; }

  /// It sleeps, and then goes on.
  static Fault delay(int rank, std::int64_t call, Seconds length) {
    return {Kind::delay, rank, call, length};
  }

  Kind kind;
  int rank;
  std::int64_t call;
  Seconds length{};
};

/// For `on_ranks` and `run_job`.
struct RunOptions {
  /// Defaults, as for `lockstep::run`: LOCKSTEP_BACKEND and the like override them.
  JobOptions job;

  /// Ranks that are still running by then are ended, and the job fails. The variable
  /// LOCKSTEP_TEST_PATIENCE multiplies this, and the deadlines of Program.
  Seconds deadline{60};

  /// If a rank's body returns before its fault has come, the test fails.
  std::vector<Fault> faults;
};

}  // namespace lockstep::testing

namespace lockstep::detail {

/// From now on, just before each of its calls, this rank suffers the faults whose turn it is.
void inject_faults(const Group& world, std::vector<testing::Fault> faults);

}  // namespace lockstep::detail
