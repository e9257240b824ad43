#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

ProgramResult run_sample(const std::string& name, const Program::Environment& environment = {}) {
  return Program({built("tests/sample_tests"), "--gtest_filter=Sample." + name}, environment)
      .wait();
}

TEST(Ranks, APassingTestRunsAloneAndShowsOutputByRank) {
  const ProgramResult result = run_sample("Passes");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(
      says(result.out, {"[rank 0] hello from 0", "[rank 2] hello from 2", "PASSED  ] 1 test"}));
  EXPECT_EQ(occurrences(result.out, "[rank"), 3);
}

TEST(Ranks, AFailedExpectationIsShownOnceUnderItsRank) {
  const ProgramResult result = run_sample("FailsOnRankTwo");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(
      says(result.out, {"sample_tests.cc:", "On rank 2 of 3: Expected: (world.rank()) != (2)"}));
  EXPECT_EQ(occurrences(result.out, "a note"), 1);
  EXPECT_EQ(occurrences(result.out, "On rank"), 1);
}

TEST(Ranks, AFatalAssertionReleasesTheOthersAndIsTheOnlyFailure) {
  const ProgramResult result = run_sample("AssertsWhileOthersWait");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("On rank 1 of 3"));
  EXPECT_EQ(occurrences(result.out, ": Failure"), 1) << result.out;
}

TEST(Ranks, AFailedJobIsShownAtItsTest) {
  EXPECT_TRUE(says(run_sample("Throws").out, {"sample_tests.cc:", "rank 0 threw: no such shard"}));
}

TEST(Ranks, ShareATemporaryFolderThatEndsWithTheJob) {
  const JobOutcome outcome =
      run_job(2, [](Group&) { std::cout << std::filesystem::temp_directory_path().string(); });
  EXPECT_EQ(outcome.ranks[0].out, outcome.ranks[1].out);
  EXPECT_FALSE(std::filesystem::exists(lines_of(outcome.ranks[0].out).at(0)));
}

TEST(Ranks, AFindingSurvivesItsRanksDeath) {
  const ProgramResult result = run_sample("FailsThenCrashes");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(says(result.out, {"On rank 1 of 2", "last words", "was killed by SIGKILL"}));
}

TEST(Ranks, ASkipOnOneRankSkipsTheTest) {
  const ProgramResult result = run_sample("Skips");
  EXPECT_EQ(result.status, 0);
  // Not the whole banner, which would make ctest count this test as skipped.
  EXPECT_TRUE(says(result.out, {"not today", "SKIPPED ] 1 test"}));
}

TEST(Ranks, AHangEndsAtTheDeadline) {
  const ProgramResult result = run_sample("Hangs");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("missed its deadline of 1 s"));
}

TEST(Ranks, PatienceMultipliesTheDeadline) {
  EXPECT_THAT(run_sample("Hangs", {{"LOCKSTEP_TEST_PATIENCE", "1.5"}}).out,
              HasSubstr("missed its deadline of 1.5 s"));
  EXPECT_THAT(run_sample("Passes", {{"LOCKSTEP_TEST_PATIENCE", "much"}}).out,
              HasSubstr("LOCKSTEP_TEST_PATIENCE must be a number from 1 to 1000, not 'much'"));
}

TEST(Ranks, ATestThatIsStoppedShowsWhatItsRanksWrote) {
  const ProgramResult result = run_sample("IsStopped");
  EXPECT_EQ(result.status, 128 + SIGTERM);
  EXPECT_THAT(result.out, HasSubstr("[rank 0] stuck here"));
}

TEST(Ranks, ABodyThatNeverRanIsNoPass) {
  const ProgramResult result = run_sample("TakesAnotherPathInItsRanks");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("never came to its body"));
}

TEST(Ranks, ShardingAndRepeatingApplyOnlyToTheTestsOwnProcess) {
  const ProgramResult result = run_sample(
      "Passes", {{"GTEST_REPEAT", "2"}, {"GTEST_TOTAL_SHARDS", "2"}, {"GTEST_SHARD_INDEX", "0"}});
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(occurrences(result.out, "hello from 1"), 2);
}

TEST(Ranks, NothingIsLeftInTheTemporaryDirectory) {
  const TemporaryDirectory directory;
  EXPECT_EQ(run_sample("FailsThenCrashes", {{"TMPDIR", directory.path()}}).status, 1);
  EXPECT_TRUE(std::filesystem::is_empty(directory.path()));
}

LOCKSTEP_TEST(Ranks, AreSeparateProcesses, 3) {
  std::vector<int> pids(3);
  world.all_gather(getpid(), pids);
  EXPECT_EQ(std::set(pids.begin(), pids.end()).size(), 3);
}

TEST(Ranks, ALaterJobCanUseWhatAnEarlierOneFound) {
  const JobOutcome first = run_job(2, [](Group& world) { std::cout << world.size() + 1; });
  ASSERT_EQ(first.ranks.at(1).out, "3\n");
  const int size = std::stoi(first.ranks[1].out);
  const JobOutcome second = run_job(size, [&](Group& world) { std::cout << size * world.size(); });
  EXPECT_EQ(second.ranks.at(2).out, "9\n");
}

}  // namespace
}  // namespace lockstep::testing
