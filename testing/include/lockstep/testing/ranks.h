// GoogleTests whose body runs on real ranks:
//
//   LOCKSTEP_TEST(AllReduce, SumsTheRanks, 4) {
//     int x = world.rank();
//     world.all_reduce(x);
//     EXPECT_EQ(x, 6);
//   }
//
// Each rank is this test program, started again with a filter for the current test. So whatever
// comes before the ranks' code, a fixture's SetUp included, runs in every rank too; what comes
// after it runs only in the test's own process.
#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <lockstep/comm/comm.h>
#include <lockstep/testing/run_options.h>

namespace lockstep::testing {

/// What each rank runs: a function of `(Group& world)` or of `(Group& world, Store& store)`.
class RankBody {
 public:
  template <std::invocable<Group&, Store&> Function>
  RankBody(Function function) : function_(std::move(function)) {}

  template <std::invocable<Group&> Function>
  RankBody(Function function) : function_([function](Group& world, Store&) { function(world); }) {}

  void operator()(Group& world, Store& store) const { function_(world, store); }

 private:
  std::function<void(Group&, Store&)> function_;
};

/// How one rank ended.
struct RankOutcome {
  std::string out;             ///< Its standard output.
  std::string err;             ///< Its standard error.
  std::optional<Error> error;  ///< The lockstep::Error that left its body, if one did.
  int status = 0;              ///< Its exit status, or 128+N if signal N ended it.
};

/// How a job ended.
struct JobOutcome {
  int status = 0;                  ///< What `lockstep::run` would return.
  std::optional<Error> failure;    ///< The job's first cause.
  std::string log;                 ///< What the launcher printed: warnings, and the failure.
  std::vector<RankOutcome> ranks;  ///< By world rank.
};

/// Runs `body` on `world_size` ranks, inside a test. A failed assertion on any rank fails the test,
/// and is shown with its rank, file and line; a fatal one also ends the job. GTEST_SKIP on any rank
/// skips the test. If the job fails, so does the test, with the job's report, at `where`.
void on_ranks(int world_size, const RankBody& body, const RunOptions& options = {},
              Group::Where where = Group::Where::current());

/// The same for a job that is meant to fail: how it ended is returned, and is not judged.
JobOutcome run_job(int world_size, const RankBody& body, const RunOptions& options = {});

}  // namespace lockstep::testing

/// A TEST whose body runs on `world_size` ranks, with `world` in scope.
#define LOCKSTEP_TEST(suite, name, world_size)                                               \
  static void suite##_##name##_on_rank(::lockstep::Group& world);                            \
  TEST(suite, name) { ::lockstep::testing::on_ranks(world_size, suite##_##name##_on_rank); } \
  static void suite##_##name##_on_rank([[maybe_unused]] ::lockstep::Group& world)
