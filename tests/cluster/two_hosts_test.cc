// Two hosts, in network namespaces.
#include "tests/support/two_hosts.h"

#include <fstream>

#include "tests/cluster/common.h"

namespace lockstep::testing {
namespace {

class AcrossHosts : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!TwoHosts::possible()) GTEST_SKIP() << "needs root and iproute2, for network namespaces";
    hosts = std::make_unique<TwoHosts>();
  }

  void start_all(JobByHand& job, const Command& command) const {
    for (int rank = 0; rank < 4; ++rank) job.start(rank, hosts->on(rank / 2, command));
  }

  std::unique_ptr<TwoHosts> hosts;
};

TEST_F(AcrossHosts, TrainsToTheSameDigest) {
  JobByHand job(4, {{"MASTER_ADDR", TwoHosts::ipv4(0)}, {"LOCKSTEP_TOKEN", "a secret"}});
  start_all(job, short_training());
  const ProgramResult result = together(job.wait());
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, expected_digest());
  EXPECT_THAT(result.err, HasSubstr("4 ranks on shm+gloo"));
}

TEST_F(AcrossHosts, AStepCarriesOneGradientEachWayAndNoneByTcpWithinAHost) {
  constexpr int steps = 30;
  constexpr double gradient_bytes = 4 * 265'731;
  const Command training{built("bin/trainer"), "--hidden", "512,512", "--steps", "30"};
  const std::string digest = Program(training + Command{"--world-size", "2"}).wait().out;
  for (const char* sync : {"master-worker", "all-reduce", "sharded"}) {
    // The host of each rank, and the order of the sum.
    for (const auto& [places, order] : {std::pair<std::string, std::string>{"00001111", "fixed"},
                                        {"01101001", "fixed"},
                                        {"01010101", "any"}}) {
      SCOPED_TRACE(::testing::Message() << sync << ", " << places << ", " << order);
      const double on_link = hosts->bytes_through(1, "wire");
      const double within = hosts->bytes_through(1, "lo");
      JobByHand job(8, {{"MASTER_ADDR", TwoHosts::ipv4(0)}});
      for (int rank = 0; rank < 8; ++rank) {
        job.start(rank, hosts->on(places[rank] - '0',
                                  training + Command{"--sync", sync, "--sum-order", order}));
      }
      const ProgramResult result = together(job.wait());
      ASSERT_THAT(result.err, HasSubstr("265,731 weights"));
      EXPECT_EQ(result.status, 0) << result.err;
      EXPECT_TRUE(order == "any" || result.out == digest) << result.out;
      EXPECT_NEAR((hosts->bytes_through(1, "wire") - on_link) / gradient_bytes / steps, 2.1, 0.1);
      EXPECT_LT(hosts->bytes_through(1, "lo") - within, gradient_bytes / 10);
    }
  }
}

// Each call waits for every rank. On a fast link, many of them take longer than they save.
TEST_F(AcrossHosts, ASmallGradientHasFewBucketsIfRanksShareAHost) {
  const TemporaryDirectory folder;
  const std::string trace = folder.path() / "trace.json";
  JobByHand job(4, {{"MASTER_ADDR", TwoHosts::ipv4(0)}, {"LOCKSTEP_TRACE", trace}});
  start_all(job, {built("bin/trainer"), "--hidden", "512,512", "--steps", "1"});
  ASSERT_EQ(together(job.wait()).status, 0);
  EXPECT_EQ(occurrences(read_file(trace), "\"all_to_allv\""), 4 * 5);  // Five on each rank.
}

// Between hosts, gradients and weights travel in buckets while the passes run.
TEST_F(AcrossHosts, EveryLayoutOverlapsAndGivesTheSameDigest) {
  const TemporaryDirectory folder;
  const std::string text = folder.path() / "text.txt";
  std::ofstream(text) << std::string(400, 'a') << "the quick brown fox" << std::string(400, 'b');
  const Command training{
      built("bin/trainer"), "--model", "llama",   "--data", text, "--context", "8",
      "--layers",           "2",       "--steps", "4"};
  const std::string digest = Program(training + Command{"--world-size", "1"}).wait().out;
  for (const char* sync : {"master-worker", "all-reduce", "sharded", "fully-sharded"}) {
    for (const char* way : {"--seed=0", "--tensor-parallel=2", "--pipeline-parallel=2"}) {
      JobByHand job(6, {{"MASTER_ADDR", TwoHosts::ipv4(0)}});
      for (int rank = 0; rank < 6; ++rank)
        job.start(rank, hosts->on(rank % 3 == 1 ? 1 : 0, training + Command{"--sync", sync, way}));
      const ProgramResult result = together(job.wait());
      EXPECT_EQ(result.out, digest) << sync << way << result.err;
    }
  }
}

TEST_F(AcrossHosts, TensorParallelRanksShareAHostHoweverTheyAreNumbered) {
  const TemporaryDirectory folder;
  const std::string text = folder.path() / "text.txt";
  std::ofstream(text) << std::string(4000, 'a') << 'b';
  const double before = hosts->bytes_through(1, "wire");
  JobByHand job(4, {{"MASTER_ADDR", TwoHosts::ipv4(0)}});
  for (int rank = 0; rank < 4; ++rank) {
    job.start(rank, hosts->on(rank % 2, {built("bin/trainer"), "--model", "llama", "--data", text,
                                         "--width", "16", "--batch-size", "64", "--steps", "4",
                                         "--tensor-parallel", "2"}));
  }
  EXPECT_EQ(together(job.wait()).status, 0);
  // The sums of slices are 30 MB, and the gradients under 1 MB.
  EXPECT_LT(hosts->bytes_through(1, "wire") - before, 3e6);
}

TEST_F(AcrossHosts, ContainersOfOneNameAreStillTwoHosts) {
  ASSERT_EQ(
      Program(hosts->on(1, {"sh", "-c", "echo host0 >/proc/sys/kernel/hostname"})).wait().status,
      0);
  JobByHand job(4, {{"MASTER_ADDR", TwoHosts::ipv4(0)}});
  start_all(job, short_training());
  EXPECT_THAT(together(job.wait()).err, HasSubstr("4 ranks on shm+gloo"));
}

TEST_F(AcrossHosts, ShmIsRefused) {
  JobByHand job(4, {{"MASTER_ADDR", TwoHosts::ipv4(0)}, {"LOCKSTEP_BACKEND", "shm"}});
  start_all(job, sample("sum"));
  EXPECT_TRUE(is_refusal(together(job.wait()),
                         {"on host1 could not reach rank 0's local socket", "--backend gloo"}));
}

TEST_F(AcrossHosts, MeetsOverIpv6) {
  if (!says(Program(hosts->on(0, {"ip", "address"})).wait().out, {TwoHosts::ipv6(0)}))
    GTEST_SKIP() << "needs IPv6";
  JobByHand job(4, {{"MASTER_ADDR", "[" + TwoHosts::ipv6(0) + "]"}});
  start_all(job, sample("sum"));
  EXPECT_TRUE(summed(together(job.wait()), 4));
}

TEST_F(AcrossHosts, TheMastersNameMayMeanLoopbackOnItsOwnHost) {
  JobByHand job(4, {{"MASTER_ADDR", "host0"}, {"LD_PRELOAD", built("tests/libmock_resolver.so")}});
  for (int rank = 0; rank < 4; ++rank) {
    job.start(rank, hosts->on(rank / 2, sample("sum")),
              {{"MOCK_HOST_ADDRESS", rank < 2 ? "127.0.1.1" : TwoHosts::ipv4(0)}});
  }
  const ProgramResult result = together(job.wait());
  EXPECT_TRUE(summed(result, 4));
  EXPECT_THAT(result.out, HasSubstr("looked up host0"));
  EXPECT_THAT(result.out, Not(HasSubstr("looked up host1")));
}

TEST_F(AcrossHosts, BadInputOnOneHostNamesThatHost) {
  JobByHand job(2, {{"MASTER_ADDR", TwoHosts::ipv4(0)}, {"LOCKSTEP_TOKEN", "one job"}});
  job.start(0, hosts->on(0, short_training()));
  job.start(1, hosts->on(1, short_training() + Command{"--data", "/no/such/folder"}));
  EXPECT_TRUE(is_refusal(together(job.wait()), {"/no/such/folder", "(rank 1 on host1)"}));
}

TEST_F(AcrossHosts, WhenTheLinkIsCutEachSideNamesTheOther) {
  JobByHand job(4, {{"MASTER_ADDR", TwoHosts::ipv4(0)}, {"LOCKSTEP_HEARTBEAT_LIMIT", "3"}});
  start_all(job, sample("loop"));
  job[0].await_output("looping");
  hosts->cut_link();
  const std::vector<ProgramResult> results = job.wait();
  for (const ProgramResult& result : results) EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(says(results[0].err,
                   {"rank 2 (pid", "on host1) and rank 3 (pid", "are unresponsive", "cut off"}));
  EXPECT_EQ(results[1].err, "");
  for (const int rank : {2, 3})
    EXPECT_THAT(results[rank].err, HasSubstr("rank 0, which holds the store, is unresponsive"));
}

TEST_F(AcrossHosts, RankZeroMayBeToldLocalhostIfThereIsAToken) {
  const auto run_with = [&](const Program::Environment& shared) {
    JobByHand job(2, shared);
    job.start(0, hosts->on(0, sample("sum")), {{"MASTER_ADDR", "localhost"}});
    job.start(1, hosts->on(1, sample("sum")), {{"MASTER_ADDR", TwoHosts::ipv4(0)}});
    return together(job.wait());
  };
  EXPECT_TRUE(summed(run_with({{"LOCKSTEP_TOKEN", "a secret"}}), 2));
  EXPECT_TRUE(
      says(run_with({{"LOCKSTEP_START_TIMEOUT", "1"}}).err,
           {"No other host can reach rank 0", "MASTER_ADDR is localhost", "LOCKSTEP_TOKEN"}));
  EXPECT_THAT(
      run_with(
          {{"LOCKSTEP_START_TIMEOUT", "1"}, {"LOCKSTEP_TOKEN", "a"}, {"LOCAL_WORLD_SIZE", "2"}})
          .err,
      HasSubstr("says that all ranks are local"));
}

}  // namespace
}  // namespace lockstep::testing
