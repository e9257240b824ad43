// Tests that fail in known ways. ranks_test.cc runs this program and reads what it says.
#include <unistd.h>

#include <csignal>
#include <iostream>

#include <lockstep/testing/ranks.h>

using lockstep::Group;
using lockstep::testing::on_ranks;

TEST(Sample, AFaultNeverComes) {
  lockstep::testing::on_ranks(2, [](lockstep::Group& world) { world.barrier(); },
                              {.faults = {lockstep::testing::Fault::kill(1, 9)}});
}

LOCKSTEP_TEST(Sample, Passes, 3) {
  int x = world.rank();
  world.all_reduce(x);
  EXPECT_EQ(x, 3);
  std::cout << "hello from " << world.rank() << '\n';
}

LOCKSTEP_TEST(Sample, FailsOnRankTwo, 3) { EXPECT_NE(world.rank(), 2) << "a note"; }

LOCKSTEP_TEST(Sample, AssertsWhileOthersWait, 3) {
  ASSERT_NE(world.rank(), 1);
  world.barrier();
}

LOCKSTEP_TEST(Sample, FailsThenCrashes, 2) {
  if (world.rank() == 1) {
    ADD_FAILURE() << "last words";
    std::raise(SIGKILL);
  }
  world.barrier();
}

LOCKSTEP_TEST(Sample, Throws, 1) {
  throw "no such shard";  // NOLINT(misc-throw-by-value-catch-by-reference): people do.
}

LOCKSTEP_TEST(Sample, Skips, 2) {
  if (world.rank() == 0) GTEST_SKIP() << "not today";
  world.barrier();
}

TEST(Sample, Hangs) {
  on_ranks(2, [](Group&) { pause(); }, {.deadline = lockstep::Seconds(1)});
}

LOCKSTEP_TEST(Sample, IsStopped, 1) {
  std::cout << "stuck here\n";
  kill(getppid(), SIGTERM);
  pause();
}

TEST(Sample, TakesAnotherPathInItsRanks) {
  if (std::getenv("LOCKSTEP_RANK") != nullptr) return;
  on_ranks(2, [](Group&) {});
}
