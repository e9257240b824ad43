#include <algorithm>

#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

LOCKSTEP_TEST(CallLog, RecordsEachCallWithItsPlacePeersAndBytes, 3) {
  std::vector<float> out(5);
  std::vector<float> in(5);
  const int next = (world.rank() + 1) % 3;
  const int previous = (world.rank() + 2) % 3;
  world.barrier();  // Before the log exists.
  const CallLog log(world);
  const int line = __LINE__ + 1;
  world.send_recv(out, next, in, previous);
  world.barrier_async().wait();

  const std::vector<Call> calls = log.calls();
  ASSERT_EQ(calls.size(), 2);
  EXPECT_EQ(calls[0].kind, "send_recv");
  EXPECT_THAT(calls[0].description, HasSubstr("float32[5] to " + std::to_string(next)));
  EXPECT_EQ(calls[0].place, "call_log_test.cc:" + std::to_string(line));
  EXPECT_EQ(std::pair(calls[0].to, calls[0].from), std::pair(next, previous));
  EXPECT_FALSE(calls[0].is_async);
  EXPECT_TRUE(calls[1].is_async);
  EXPECT_EQ(log.count("barrier"), 1);
  EXPECT_EQ(log.count("send"), 0);
  EXPECT_EQ(log.bytes_sent(), 20);
  EXPECT_EQ(log.bytes_received(), 20);
}

TEST(CallLog, CountsTheSameBytesOnEveryBackend) {
  const auto body = [](Group& world) {
    const auto traffic_of = [&](const auto& call) {
      const CallLog log(world);
      call();
      return std::vector{log.bytes_sent(), log.bytes_received()};
    };
    std::vector<float> x(100);
    std::vector<float> all(400);
    const bool is_root = world.rank() == 1;
    EXPECT_THAT(traffic_of([&] { world.all_reduce(x); }), ElementsAre(600, 600));
    EXPECT_THAT(traffic_of([&] { world.all_gather(x, all); }), ElementsAre(1200, 1200));
    EXPECT_THAT(traffic_of([&] { world.reduce_scatter(all, x); }), ElementsAre(1200, 1200));
    EXPECT_THAT(traffic_of([&] { world.broadcast(x, 1); }),
                ElementsAre(is_root ? 1200 : 0, is_root ? 0 : 400));
    EXPECT_THAT(traffic_of([&] { world.gather(x, all, 1); }),
                ElementsAre(is_root ? 0 : 400, is_root ? 1200 : 0));
  };
  for (const char* backend : {"shm", "gloo"}) on_ranks(4, body, {.job = {.backend = backend}});
}

LOCKSTEP_TEST(CallLog, NamesPeersInASubgroupByTheirWorldRanks, 4) {
  const Group pair = world.split(world.rank() % 2);
  const CallLog log(world);
  int x = 0;
  pair.all_reduce(x);
  pair.rank() == 0 ? pair.send(x, 1) : pair.recv(x, 0);
  EXPECT_THAT(log.peers(), ElementsAre(world.rank() ^ 2));
  EXPECT_EQ(std::max(log.calls()[1].to, log.calls()[1].from), world.rank() ^ 2);
}

LOCKSTEP_TEST(CallLog, LeavesOutWhatMovesNothingBetweenRanks, 2) {
  const CallLog log(world);
  const int out = 1;
  int in = 0;
  world.subgroup({1, 0});
  world.send_recv(out, world.rank(), in, world.rank());
  EXPECT_EQ(log.bytes_sent() + log.bytes_received(), 0);
  EXPECT_THAT(log.peers(), ElementsAre());
}

LOCKSTEP_TEST(CallLog, AForbiddenCallIsNotMadeInAnyFormOrGroup, 2) {
  int x = 1;
  const Group same = world.split(0);
  {
    CallLog log(world);
    log.forbid({"all_reduce"});
    const Phrases phrases{"all_reduce", "call_log_test.cc:", "forbidden"};
    EXPECT_TRUE(refuses([&] { world.all_reduce(x); }, phrases));
    EXPECT_TRUE(refuses([&] { same.all_reduce_async(x).wait(); }, phrases));
    world.barrier();
    log.allow_only({"send", "recv"});
    EXPECT_TRUE(refuses([&] { world.barrier(); }, {"barrier", "forbidden"}));
    EXPECT_EQ(log.calls().size(), 1);
    log.allow_only({"barrier"});
    world.barrier();
  }
  world.all_reduce(x);  // The ban has ended with the log, and the job has come to no harm.
  EXPECT_EQ(x, 2);
}

LOCKSTEP_TEST(CallLog, RefusesAKindThatDoesNotExist, 1) {
  CallLog log(world);
  const Phrases phrases{"'allreduce'", "all_reduce"};
  EXPECT_TRUE(refuses([&] { log.forbid({"allreduce"}); }, phrases));
  EXPECT_TRUE(refuses([&] { log.allow_only({"allreduce"}); }, phrases));
  EXPECT_TRUE(refuses([&] { log.count("allreduce"); }, phrases));
  EXPECT_TRUE(refuses([&] { log.forbid({"subgroup"}); }, {"cannot be forbidden"}));
}

}  // namespace
}  // namespace lockstep::testing
