

#include <csignal>
#include <iostream>

#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

void count_five_calls(Group& world) {
  for (int call = 1; call <= 5; ++call) {
    call % 2 == 0 ? world.barrier_async().wait() : world.barrier();
    std::cout << call << '\n' << std::flush;
  }
}

TEST(Faults, AKillComesJustBeforeItsCall) {
  for (const int call : {1, 4}) {
    const JobOutcome outcome = run_job(3, count_five_calls, {.faults = {Fault::kill(1, call)}});
    EXPECT_TRUE(is_error(outcome.failure, ErrorKind::killed, {"rank 1", "SIGKILL"}));
    EXPECT_EQ(lines_of(outcome.ranks[1].out).size(), call - 1);
    EXPECT_TRUE(is_error(outcome.ranks[0].error, ErrorKind::killed, {"rank 1"}));
  }
}

TEST(Faults, AFrozenRankIsNamedAndEnded) {
  const JobOutcome outcome =
      run_job(3, count_five_calls,
              {.job = {.heartbeat_limit = Seconds(2)}, .faults = {Fault::freeze(2, 3)}});
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::unresponsive, {"rank 2"}));
  EXPECT_EQ(outcome.ranks[2].out, "1\n2\n");
}

TEST(Faults, ADelayGetsAWarningAndTheJobGoesOn) {
  const JobOutcome outcome =
      run_job(2, count_five_calls,
              {.job = {.slow_warning = Seconds(0.3)}, .faults = {Fault::delay(1, 2, Seconds(2))}});
  EXPECT_FALSE(outcome.failure);
  EXPECT_TRUE(says(outcome.log, {"rank 1 is slow"}));
}

TEST(Faults, OneThatCannotComeIsAnError) {
  EXPECT_TRUE(refuses([] { run_job(2, count_five_calls, {.faults = {Fault::kill(2, 1)}}); },
                      {"rank below 2"}));
  const ProgramResult result =
      Program({built("tests/sample_tests"), "--gtest_filter=Sample.AFaultNeverComes"}).wait();
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(says(result.out, {"On rank 1 of 2", "call 9 never came"}));
}

TEST(Faults, AJobThatStopsItselfOnASignalLeavesTheTestRunning) {
  const JobOutcome outcome = run_job(2, [](Group& world) {
    StopSignal signal(world);
    if (world.rank() == 1) std::raise(SIGINT);
    while (signal.poll() == 0) sleep_for(0.01);
    signal.stop("All is saved");
  });
  EXPECT_EQ(outcome.status, 128 + SIGINT);
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::stopped, {"SIGINT", "All is saved"}));
  EXPECT_EQ(outcome.ranks[1].error.value_or(Error(ErrorKind::input, "")).signal(), SIGINT);
}

TEST(Faults, ARankThatSkipsAPollIsShownTheOthersLine) {
  const JobOutcome outcome = run_job(3, [](Group& world) {
    StopSignal signal(world);
    world.rank() == 1 ? world.barrier() : void(signal.poll());
  });
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::mismatch, {}));
  EXPECT_EQ(occurrences(outcome.log, "faults_test.cc:"), 2);
}

}  // namespace
}  // namespace lockstep::testing
