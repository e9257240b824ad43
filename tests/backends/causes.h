// For tests of jobs that fail.
#pragma once

#include <algorithm>

#include "testing/patience.h"
#include "tests/backends/setups.h"
#include "tests/support/expect.h"

namespace lockstep::testing {

using Ranks = std::vector<int>;

/// Its parameter is a backend.
class FaultTest : public ::testing::TestWithParam<std::string> {
 protected:
  static JobOutcome run(int world_size, const RankBody& body, JobOptions options = {}) {
    options.backend = GetParam();
    return run_job(world_size, body, {options});
  }
};

struct Cause {
  ErrorKind kind;
  Ranks at_fault;
  Phrases phrases;
  Ranks unaware;  ///< Ranks that get no Error, because they are gone or were the cause.
};

/// The launcher printed the cause once, and every other rank got the same Error and exited by
/// itself.
inline void expect_cause(const JobOutcome& outcome, const Cause& cause) {
  ASSERT_TRUE(is_error(outcome.failure, cause.kind, cause.phrases));
  const Error failure = outcome.failure.value_or(Error(cause.kind, ""));
  EXPECT_EQ(failure.ranks(), cause.at_fault);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(occurrences(outcome.log, failure.what()), 1);
  for (int rank = 0; rank < std::ssize(outcome.ranks); ++rank) {
    if (std::ranges::count(cause.unaware, rank) > 0) continue;
    SCOPED_TRACE("rank " + std::to_string(rank));
    const RankOutcome& own = outcome.ranks[rank];
    EXPECT_TRUE(is_error(own.error, cause.kind, {failure.what()}));
    EXPECT_EQ(own.error.value_or(failure).ranks(), cause.at_fault);
    EXPECT_EQ(own.status, 1);
    EXPECT_EQ(without_sharing_notice(own.err), "");
  }
}

}  // namespace lockstep::testing
