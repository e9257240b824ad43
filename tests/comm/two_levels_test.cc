// The shared suites on what "auto" chooses for several hosts, and what is particular to that.
#include <cstdlib>

#include "tests/backends/causes.h"

namespace lockstep::testing {

// The hosts have unequal numbers of ranks, which are not side by side.
std::vector<Arrangement> setups_under_test() {
  setenv("LOCKSTEP_PRETEND_HOSTS", "abacb", 1);
  return {{"auto", Device::cpu}};
}

namespace {

TEST(TwoLevels, AreChosenOnlyByAutoAndWhereSomeRanksShareAHost) {
  const auto expect_choice = [](int ranks, const std::string& asked, const std::string& chosen) {
    on_ranks(ranks, [&](Group& world) { EXPECT_EQ(world.backend(), chosen); },
             {.job = {.backend = asked}});
  };
  expect_choice(1, "auto", "shm");
  expect_choice(2, "auto", "gloo");
  expect_choice(3, "auto", "shm+gloo");
  expect_choice(3, "gloo", "gloo");
  expect_choice(3, "shm", "shm");
}

TEST(TwoLevels, GiveWayToGlooIfOneHostHasNoMemoryToShare) {
  const ProgramResult result =
      Program({built("bin/lockstep-run"), "-n", "5", "sh", "-c",
               R"([ "$LOCKSTEP_RANK" != 1 ] || ulimit -f 100; exec "$0" --steps 2)",
               built("bin/trainer")})
          .wait();
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(says(result.err, {"using gloo and not shm, because rank 1", "5 ranks on gloo"}));
}

// Ranks 0 and 2 share a host. Rank 0's other half must end before rank 2 comes to its own.
LOCKSTEP_TEST(TwoLevels, NeitherHalfOfASendRecvWaitsForTheOther, 3) {
  for (const bool sends_far : {true, false}) {
    for (const int first : {1, 2}) {
      const int to = sends_far ? 1 : 2;
      std::vector<int> x(300000, world.rank());
      std::vector<int> received(x.size());
      if (world.rank() == 0) {
        world.send_recv(x, to, received, 3 - to);
        EXPECT_EQ(received.back(), 3 - to);
        continue;
      }
      int turn = 0;
      if (world.rank() != first) world.recv(turn, first);
      world.rank() == to ? world.recv(received, 0) : world.send(x, 0);
      if (world.rank() == first) world.send(turn, 3 - first);
      EXPECT_EQ(received.back(), 0);
    }
  }
}

TEST(TwoLevels, AMismatchInOneHalfEndsTheOther) {
  for (const int from : {1, 2}) {
    const JobOutcome outcome = run_job(3, [&](Group& world) {
      std::vector<int> x(world.rank() == 0 ? 2 : 3);
      std::vector<int> received(2);
      if (world.rank() == 0) world.send_recv(x, 3 - from, received, from);
      if (world.rank() == from) world.send(x, 0);
      world.barrier();
    });
    EXPECT_TRUE(is_error(outcome.failure, ErrorKind::mismatch, {"int32[3]", "int32[2]"}));
    for (const RankOutcome& rank : outcome.ranks) EXPECT_EQ(rank.status, 1);
  }
}

}  // namespace
}  // namespace lockstep::testing
