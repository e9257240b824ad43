// `lockstep::run`, `Job` and lockstep-run, on one host.
#include <csignal>

#include <lockstep/comm/launch.h>

#include "tests/comm/processes.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

using ::testing::UnorderedElementsAre;

const std::string sample = built("tests/sample_program");
const std::string lockstep_run = built("bin/lockstep-run");

ProgramResult shell(const std::string& script) {
  return Program({"sh", "-c", script, sample, lockstep_run}).wait();
}

TEST(Run, StartsTheProgramsOwnNumberOfRanksUnlessTold) {
  const ProgramResult result = Program({sample, "sum"}).wait();
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.err, "");
  EXPECT_THAT(lines_of(result.out),
              UnorderedElementsAre("rank 0 of 3 has 3", "rank 1 of 3 has 3", "rank 2 of 3 has 3"));
  EXPECT_EQ(Program({sample, "sum", "--mine", "--world-size=1", "--backend", "gloo"}).wait().out,
            "rank 0 of 1 has 0\n");
  EXPECT_EQ(lines_of(Program({sample, "sum", "--", "--world-size", "1"}).wait().out).size(), 3);
}

TEST(Run, RefusesABadFlagOrSettingOnce) {
  const auto with = [](const std::string& flag, const std::string& value) {
    return Program({sample, "sum", flag, value}).wait();
  };
  EXPECT_TRUE(is_refusal(with("--world-size", "0"), {"--world-size", "'0'"}));
  EXPECT_TRUE(is_refusal(with("--world-size", "4x"), {"--world-size", "'4x'"}));
  EXPECT_TRUE(is_refusal(with("--world-size", "100000"), {"1024", "100000"}));
  EXPECT_TRUE(is_refusal(with("--backend", "mpi"), {"'mpi'", "gloo"}));
  EXPECT_TRUE(is_refusal(with("--timeout", "nan"), {"--timeout", "'nan'"}));
  EXPECT_TRUE(is_refusal(with("x", "--backend"), {"--backend needs a value"}));
  EXPECT_TRUE(is_refusal(Program({sample}, {{"LOCKSTEP_HEARTBEAT_LIMIT", "soon"}}).wait(),
                         {"LOCKSTEP_HEARTBEAT_LIMIT", "'soon'"}));
}

TEST(Run, EndsTheJobWithTheFailingRanksMessageOnce) {
  const ProgramResult result = Program({sample, "throw"}).wait();
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(result.err, "sample_program: rank 2 threw std::out_of_range: the shelf is empty\n");
}

TEST(Run, NeverInterleavesLinesOfDifferentRanks) {
  const ProgramResult result = Program({sample, "chatter", "--world-size", "4"}).wait();
  const std::vector<std::string> lines = lines_of(result.out + result.err);
  EXPECT_EQ(lines.size(), 4 * 21);
  for (const std::string& line : lines) EXPECT_TRUE(line == std::string(10000, line.at(0)));
}

TEST(Run, GivesStandardInputToRankZeroAlone) {
  EXPECT_THAT(lines_of(shell("echo word | $0 echo --world-size 2").out),
              UnorderedElementsAre("rank 0 read word", "rank 1 read nothing"));
}

TEST(Run, FailsIfItsOutputCannotBeWritten) {
  const ProgramResult result = shell("$0 sum > /dev/full");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("cannot write to standard output: No space left"));
}

TEST(Run, EndsQuietlyLikeAnyProgramWhenItsReaderLeaves) {
  EXPECT_EQ(shell("{ $0 chatter; echo $? >&3; } 3>&2 2>&1 | true").err, "141\n");
}

TEST(Run, CountsACallToExitAsFinishing) {
  const ProgramResult result = Program({sample, "exit"}).wait();
  EXPECT_EQ(result.status, 0) << result.err;
}

TEST(Run, CannotBeUsedTwiceInARank) {
  const ProgramResult result = Program({sample, "twice", "--world-size", "1"}).wait();
  EXPECT_NE(result.status, 0);
  EXPECT_THAT(result.err, HasSubstr("already joined a job"));
}

TEST(Run, TwoJobsOnOneHostDoNotClash) {
  Program first({sample, "loop"});
  first.await_output("looping");
  EXPECT_EQ(Program({sample, "sum"}).wait().status, 0);
  first.signal(SIGTERM);
  EXPECT_EQ(first.wait().status, 128 + SIGTERM);
}

class LauncherSignal : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Each, LauncherSignal, ::testing::Values(SIGINT, SIGTERM, SIGKILL),
                         [](const auto& test) { return sigabbrev_np(test.param); });

TEST_P(LauncherSignal, LeavesNoRankBehindEvenInsideAScript) {
  const int signal = GetParam();
  // A shell's background job ignores INT, and passes that on.
  std::signal(SIGINT, SIG_DFL);
  for (const char* script : {"exec $0 loop", "$0 loop; true"}) {
    Program launcher({lockstep_run, "-n", "3", "sh", "-c", script, sample});
    const std::map<int, int> pids = await_pids(launcher, 3);
    launcher.signal(signal);
    const ProgramResult result = launcher.wait();
    EXPECT_EQ(result.status, 128 + signal);
    EXPECT_EQ(occurrences(result.err, std::string("stopped by SIG") + sigabbrev_np(signal)),
              signal == SIGKILL ? 0 : 1)
        << result.err;
    for (const auto& [rank, pid] : pids) EXPECT_TRUE(ends_soon(pid)) << "rank " << rank;
  }
}

TEST(LockstepRun, StartsAProgramThatHoldsAJob) {
  const ProgramResult result =
      Program({lockstep_run, "-n", "2", "--backend=gloo", sample, "job", "sum"}).wait();
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(lines_of(result.out), UnorderedElementsAre("rank 0 of 2 has 1", "rank 1 of 2 has 1"));
}

TEST(LockstepRun, ReportsAnExceptionThatLeavesMain) {
  const ProgramResult result = Program({lockstep_run, "-n3", sample, "job", "throw"}).wait();
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(result.err, "lockstep-run: rank 2 threw std::out_of_range: the shelf is empty\n");
}

TEST(LockstepRun, RunsProgramsThatNeverJoin) {
  EXPECT_THAT(lines_of(shell("$1 -n 2 sh -c 'echo $LOCKSTEP_RANK/$LOCKSTEP_WORLD_SIZE'").out),
              UnorderedElementsAre("0/2", "1/2"));
  const ProgramResult result = shell("$1 -n 2 sh -c 'exit $((LOCKSTEP_RANK * 7))'");
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(result.err, "lockstep-run: rank 1 exited with status 7\n");
}

TEST(LockstepRun, NamesARankThatExitsWithoutJoining) {
  const ProgramResult result = shell("$1 -n 3 sh -c '[ $LOCKSTEP_RANK = 1 ] || exec $0 sum' $0");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("rank 1 exited without joining"));
}

TEST(LaunchJob, StartsAProgramWithNoArguments) {
  std::string out;
  const auto capture = [&](int, int, std::string_view lines) { out += lines; };
  EXPECT_EQ(launch_job({.program = sample, .world_size = 2, .capture = capture}).status, 0);
  EXPECT_THAT(lines_of(out), UnorderedElementsAre("rank 0 of 2 has 1", "rank 1 of 2 has 1"));
}

TEST(LockstepRun, RefusesBadUseOnce) {
  EXPECT_TRUE(is_refusal(shell("$1 -n 2"), {"name a program"}));
  EXPECT_TRUE(
      is_refusal(shell("$1 -n 2 ./no-such-program"), {"'./no-such-program'", "No such file"}));
  EXPECT_TRUE(is_refusal(shell("$1 --ranks 2 true"), {"--ranks"}));
  EXPECT_TRUE(is_refusal(shell("$1 -n two true"), {"'two'"}));
  EXPECT_TRUE(is_refusal(shell("$1 -n 2 $0 sum --world-size 3"),
                         {"--world-size 3 conflicts", "2 from lockstep-run"}));
  EXPECT_TRUE(is_refusal(shell("$0 job sum"), {"no launcher", "lockstep-run -n 4"}));
  EXPECT_THAT(shell("$1 --help").out, HasSubstr("Usage:"));
}

TEST(Run, SaysWhichValueCountsIfAFlagIsGivenTwice) {
  for (const char* script : {"$0 sum --world-size 3 --world-size=2", "$1 -n 3 -n 2 $0 sum"}) {
    const ProgramResult result = shell(script);
    EXPECT_EQ(lines_of(result.out).size(), 2);
    EXPECT_EQ(occurrences(result.err, "more than once: '2' counts, and not '3'"), 1) << result.err;
  }
}

}  // namespace
}  // namespace lockstep::testing
