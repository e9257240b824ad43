// Ranks that a person starts, where rank 0 holds the store: how they meet, and how that can fail.
#include <csignal>
#include <system_error>

#include "comm/net/sockets.h"
#include "tests/cluster/common.h"

namespace lockstep::testing {
namespace {

/// Every process failed by itself, and between them they told the cause `times` times.
void expect_told(const std::vector<ProgramResult>& results, std::size_t times,
                 const Phrases& phrases) {
  for (const ProgramResult& result : results) EXPECT_EQ(result.status, 1) << result.err;
  const std::string err = together(results).err;
  EXPECT_TRUE(says(err, phrases));
  EXPECT_EQ(occurrences(err, phrases.front()), times) << err;
}

std::string pid_of(const Program& program) {
  return "pid " + std::to_string(program.pid()) + " on ";
}

TEST(ByHand, RanksMeetInAnyOrderAndTrainToTheSameDigest) {
  JobByHand job(4);
  for (const int rank : {3, 1, 2}) job.start(rank, short_training());
  sleep_for(0.3);
  job.start(0, short_training());
  const ProgramResult result = together(job.wait());
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, expected_digest());
}

TEST(ByHand, SurvivorsLeaveABrokenJobAndJoinAnother) {
  for (const char* backend : {"shm", "gloo"}) {
    const ReservedPort second;
    JobByHand job(3, {{"LOCKSTEP_BACKEND", backend}});
    job.start_all(sample("regroup") + Command{std::to_string(second.number())});
    const std::vector<ProgramResult> results = job.wait();
    EXPECT_EQ(results[0].out, "lost rank 1\nrank 1 of 2 has 1\n") << results[0].err;
    EXPECT_EQ(results[2].out, "lost rank 1\nrank 0 of 2 has 1\n") << results[2].err;
    EXPECT_EQ(results[0].status, 0);
    EXPECT_EQ(results[2].status, 0);
  }
}

TEST(ByHand, RankZeroKeepsTheStoreUntilTheLastRankHasLeft) {
  JobByHand job(3);
  job.start_all(sample("linger"));
  const ProgramResult result = together(job.wait());
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, "the store still counts: 1\n");
}

TEST(ByHand, AScriptCanRunOneJobAfterAnotherOnOnePort) {
  JobByHand job(3);
  job.start_all({"sh", "-c", "$0 linger && $1 --steps 1 && $0 sum", built("tests/sample_program"),
                 built("bin/trainer")});
  EXPECT_TRUE(summed(together(job.wait()), 3));
}

TEST(ByHand, TheMasterAddressMayBeIpv6WithOrWithoutBrackets) {
  try {
    detail::listen_tcp("::1", 0);
  } catch (const std::system_error&) {
    GTEST_SKIP() << "needs IPv6 on loopback";
  }
  for (const char* address : {"::1", "[::1]"}) {
    JobByHand job(2, {{"MASTER_ADDR", address}});
    job.start_all(sample("sum"));
    EXPECT_TRUE(summed(together(job.wait()), 2));
  }
}

TEST(ByHand, AJobOnOneHostLooksUpNoName) {
  const Program::Environment no_names{{"LD_PRELOAD", built("tests/libmock_resolver.so")}};
  ProgramResult result = Program(sample("sum"), no_names).wait();
  EXPECT_TRUE(summed(result, 3));
  EXPECT_THAT(result.out, Not(HasSubstr("looked up")));

  JobByHand job(2, {{"LD_PRELOAD", built("tests/libmock_resolver.so")},
                    {"MASTER_ADDR", "this-host.test"},
                    {"LOCAL_WORLD_SIZE", "2"}});
  job.start_all(sample("sum"));
  result = together(job.wait());
  EXPECT_TRUE(summed(result, 2));
  EXPECT_THAT(result.out, Not(HasSubstr("looked up")));
}

TEST(ByHand, AMasterThatCannotBeFoundIsNamed) {
  JobByHand job(
      2, {{"LD_PRELOAD", built("tests/libmock_resolver.so")}, {"LOCKSTEP_START_TIMEOUT", "0.5"}});
  EXPECT_TRUE(says(job.start(1, sample("sum"), {{"MASTER_ADDR", "typo.test"}}).wait().err,
                   {"typo.test", "does not resolve"}));
  expect_told({job.start(1, sample("sum")).wait()}, 1,
              {"cannot reach the store at 127.0.0.1 port", "refused", "rank 0 was started"});
}

TEST(ByHand, ARankThatNeverComesIsNamedWithThoseThatDid) {
  JobByHand job(4, {{"LOCKSTEP_START_TIMEOUT", "2"}});
  for (const int rank : {0, 2}) job.start(rank, sample("sum"));
  expect_told(job.wait(), 1,
              {"ranks 1, 3 of 4 did not join within 2 s", "rank 0 (" + pid_of(job[0]),
               "rank 2 (" + pid_of(job[1])});
}

TEST(ByHand, TwoProcessesThatClaimOneRankAreBothNamed) {
  JobByHand job(3);
  for (const int rank : {0, 1, 1}) job.start(rank, sample("sum"));
  expect_told(job.wait(), 1, {"two processes claim rank 1", pid_of(job[1]), pid_of(job[2])});
}

TEST(ByHand, RanksThatDisagreeOnASettingAreRefused) {
  JobByHand sizes(2);
  sizes.start(0, sample("sum"));
  sizes.start(1, sample("sum"), {{"WORLD_SIZE", "3"}});
  expect_told(
      sizes.wait(), 1,
      {"disagree on the world size", pid_of(sizes[0]), pid_of(sizes[1]), "says 3", "says 2"});

  JobByHand checks(2);
  checks.start(0, sample("sum"));
  checks.start(1, sample("sum"), {{"LOCKSTEP_CHECK_SIGNATURES", "0"}});
  expect_told(checks.wait(), 1, {"disagree on LOCKSTEP_CHECK_SIGNATURES"});
}

TEST(ByHand, ASecondJobOnThePortIsRefusedAndTheFirstGoesOn) {
  JobByHand job(2);
  job.start_all(sample("loop"));
  job[0].await_output("looping");
  expect_told({job.start(0, sample("sum")).wait()}, 1,
              {"cannot open the store", "Address already in use", "MASTER_PORT"});
  expect_told({job.start(1, sample("sum")).wait()}, 1,
              {"has already started", pid_of(job[1]), "MASTER_PORT"});
  EXPECT_EQ(job[0].err(), "");
}

TEST(ByHand, ARankOfAnotherJobCannotJoinOneThatIsStillGathering) {
  JobByHand job(2, {{"LOCKSTEP_TOKEN", "ours"}});
  job.start(0, sample("sum"));
  expect_told({job.start(1, sample("sum"), {{"LOCKSTEP_TOKEN", "your"}}).wait()}, 1,
              {"has another secret", "is its LOCKSTEP_TOKEN", "MASTER_PORT"});
  expect_told({job.start(1, sample("sum"), {{"LOCKSTEP_TOKEN", ""}}).wait()}, 1,
              {"has another secret", ".lockstep-secret"});
  job.start(1, sample("sum"));
  EXPECT_TRUE(summed(together({job[0].wait(), job[3].wait()}), 2));
}

TEST(ByHand, WithoutATokenARankOfAnotherCommandCannotJoin) {
  JobByHand job(2);
  job.start(0, sample("sum"));
  expect_told({job.start(1, short_training()).wait()}, 1,
              {"belongs to another job", "sample_program", "LOCKSTEP_TOKEN"});
  job.start(1, sample("sum"));
  EXPECT_TRUE(summed(together({job[0].wait(), job[2].wait()}), 2));
}

TEST(ByHand, APortThatSomethingElseAnswersOnIsNamed) {
  JobByHand job(2);
  const detail::Descriptor listener = detail::listen_tcp("127.0.0.1", job.port());
  job.start(1, sample("sum"));
  detail::Descriptor caller;
  for (int look = 0; look < 3000 && !caller; ++look, sleep_for(0.01))
    caller = detail::accept_connection(listener);
  detail::send_all(caller, "HTTP/1.1 400 Bad Request\r\n", std::chrono::steady_clock::now());
  expect_told(job.wait(), 1, {"is not a Lockstep store"});
}

TEST(ByHand, AnExceptionIsPrintedOnce) {
  JobByHand job(3);
  job.start_all(sample("throw"));
  expect_told(job.wait(), 1, {"rank 2 threw std::out_of_range: the shelf is empty"});
}

TEST(ByHand, ARankWhoseSignalNobodySawHasVanished) {
  JobByHand job(3);
  job.start_all(sample("loop"));
  job[0].await_output("looping");
  job[2].signal(SIGKILL);
  expect_told({job[0].wait(), job[1].wait()}, 1, {"vanished", "rank 2 (" + pid_of(job[2])});
}

TEST(ByHand, AForkedChildDoesNotHideItsParentsDeath) {
  JobByHand job(2, {{"LOCKSTEP_HEARTBEAT_LIMIT", "3"}});
  job.start_all(sample("fork"));
  expect_told({job[0].wait()}, 1, {"vanished", "rank 1"});
}

TEST(ByHand, AFailureThatNoCallThrewStillFailsTheProcess) {
  JobByHand job(2);
  job.start_all({built("tests/sample_program"), "job", "drop"});
  expect_told(job.wait(), 1, {"mismatch: "});
}

TEST(ByHand, WhenRankZeroIsLostEveryOtherRankNamesIt) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    JobByHand job(3, {{"LOCKSTEP_HEARTBEAT_LIMIT", "2"}});
    job.start_all(sample("loop"));
    job[0].await_output("looping");
    job[0].signal(signal);
    expect_told(
        {job[1].wait(), job[2].wait()}, 2,
        {"rank 0, which holds the store,", signal == SIGKILL ? "vanished" : "is unresponsive"});
  }
}

TEST(ByHand, BadInputIsPrintedOnceWithStatusTwo) {
  for (const Command& flags : {Command{"--world-size", "2"}, Command{"--lr", "fast"},
                               Command{"--data", "/no/such/folder"}}) {
    JobByHand job(3);
    job.start_all(Command{built("bin/trainer")} + flags);
    const std::vector<ProgramResult> results = job.wait();
    EXPECT_TRUE(is_refusal(together(results), {flags[1]}));
    for (const ProgramResult& result : results) EXPECT_EQ(result.status, 2);
  }
}

}  // namespace
}  // namespace lockstep::testing
