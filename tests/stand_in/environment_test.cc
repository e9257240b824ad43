// How Lockstep sets NCCL up, and what it says when NCCL fails for a reason that it can guess.
#include <fmt/format.h>

#include <lockstep/lockstep.h>

#include "tests/support/by_hand.h"
#include "tests/support/expect.h"
#include "tests/support/two_hosts.h"

namespace lockstep::testing {
namespace {

const std::string briefly = " --hidden 8 --steps 2";

/// `command` names programs as a user would, with the build's on the path.
ProgramResult shell(const std::string& command, Program::Environment environment = {}) {
  environment.emplace("PATH", built("bin") + ":/usr/bin:/bin");
  return Program({"sh", "-c", "exec " + command}, environment).wait();
}

ProgramResult four_on_one_gpu(Program::Environment environment) {
  environment.emplace("CUDA_VISIBLE_DEVICES", "2");
  return shell("trainer --world-size 4 --backend nccl" + briefly, environment);
}

/// Each rank's value of each variable, after a collective has worked. Unset ones are empty.
void expect_variables(int ranks, const Program::Environment& expected) {
  on_ranks(
      ranks,
      [&](Group& world) {
        int one = 1;
        world.all_reduce(one);
        for (const auto& [name, value] : expected) {
          const char* const actual = getenv(name.c_str());
          EXPECT_EQ(actual != nullptr ? actual : "", fmt::format(fmt::runtime(value), world.rank()))
              << name;
        }
      },
      {.job = {.backend = "nccl"}});
}

TEST(NcclSettings, ThoseThatWouldBreakItAreOverridden) {
  setenv("NCCL_COMM_ID", "127.0.0.1:1", 1);
  setenv("NCCL_COMM_BLOCKING", "1", 1);
  expect_variables(4, {{"NCCL_COMM_ID", ""},
                       {"NCCL_COMM_BLOCKING", "0"},
                       {"NCCL_SOCKET_IFNAME", "=lo"},
                       {"NCCL_HOSTID", ""},
                       {"NCCL_NET", ""},
                       {"NCCL_MNNVL_ENABLE", ""}});
}

TEST(NcclSettings, EachHostTakesTheInterfaceByWhichItReachedTheStore) {
  if (!TwoHosts::possible()) GTEST_SKIP() << "needs root, for network namespaces";
  const TwoHosts hosts;
  JobByHand job(2, {{"MASTER_ADDR", TwoHosts::ipv4(0)}, {"NCCL_DEBUG", "INFO"}});
  for (const int host : {0, 1}) {
    job.start(host, hosts.on(host, {built("tests/sample_program"), "sum", "--backend", "nccl"}),
              {{"CUDA_VISIBLE_DEVICES", std::to_string(host)}});
  }
  for (const ProgramResult& rank : job.wait()) {
    EXPECT_EQ(rank.status, 0);
    EXPECT_THAT(rank.err, HasSubstr("NCCL_SOCKET_IFNAME is =wire"));
  }
}

TEST(NcclSettings, ItsLogStaysOutOfTheResult) {
  const ProgramResult result = four_on_one_gpu({{"NCCL_DEBUG", "INFO"}});
  EXPECT_EQ(result.out, four_on_one_gpu({}).out);
  EXPECT_EQ(occurrences(result.err, "NCCL INFO"), 4);
}

TEST(NcclSettings, TheOldestVersionIs227) {
  EXPECT_TRUE(is_refusal(four_on_one_gpu({{"STAND_IN_NCCL", "22605"}}),
                         {"this NCCL is version 2.26, and 2.27 or later is needed"}));
  EXPECT_EQ(four_on_one_gpu({{"STAND_IN_NCCL", "22703"}}).status, 0);
}

TEST(SharingAGpu, BeforeVersion230EachRankPosesAsAHost) {
  setenv("STAND_IN_NCCL", "22907", 1);
  expect_variables(5, {{"NCCL_HOSTID", "lockstep-rank-{}"},
                       {"NCCL_NET", "Socket"},
                       {"NCCL_MNNVL_ENABLE", "0"},
                       {"NCCL_MULTI_RANK_GPU_ENABLE", ""}});
}

TEST(SharingAGpu, FromVersion230NcclsOwnSwitchIsUsed) {
  setenv("STAND_IN_NCCL", "23003", 1);
  setenv("NCCL_NVLS_ENABLE", "1", 1);
  expect_variables(
      5, {{"NCCL_MULTI_RANK_GPU_ENABLE", "1"}, {"NCCL_MAX_CTAS", "2"}, {"NCCL_HOSTID", ""}});
}

TEST(SharingAGpu, TheUserCanTurnThatSwitchOff) {
  setenv("STAND_IN_NCCL", "23003", 1);
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "0", 1);
  expect_variables(5, {{"NCCL_MULTI_RANK_GPU_ENABLE", "0"}, {"NCCL_HOSTID", "lockstep-rank-{}"}});
}

TEST(SharingAGpu, ARefusalIsNamedAndGivesACommandThatWorks) {
  const Program::Environment refusing{{"STAND_IN_FAIL", "sharing"}, {"CUDA_VISIBLE_DEVICES", "2"}};
  const ProgramResult refused = four_on_one_gpu(refusing);
  EXPECT_EQ(refused.status, 1);
  ASSERT_TRUE(says(refused.err, {"NCCL refused ranks that share a GPU (NCCL: invalid usage)",
                                 "4 ranks share 1 GPU by way of NCCL_"}));
  const ProgramResult advised = shell(lines_of(refused.err).back() + briefly, refusing);
  EXPECT_EQ(advised.status, 0) << advised.err;
  EXPECT_EQ(advised.out, four_on_one_gpu({}).out);
}

TEST(SharingAGpu, AHangOrALaterFailureGivesThatCommandToo) {
  const std::string command = "\n  trainer --world-size 4 --backend gloo --device cuda\n";
  const ProgramResult hung =
      four_on_one_gpu({{"STAND_IN_FAIL", "connecting"}, {"LOCKSTEP_START_TIMEOUT", "3"}});
  EXPECT_TRUE(says(hung.err, {"NCCL has not connected the ranks after 3 s", command}));
  const ProgramResult broken = four_on_one_gpu({{"STAND_IN_FAIL", "network"}});
  EXPECT_TRUE(says(broken.err, {"NCCL: an injected error", command}));
  EXPECT_THAT(broken.err, Not(HasSubstr("refused")));
}

TEST(HiddenGpus, RanksThatSeeOneGpuEachTrainAndAFailureNamesTheSchedulersFlag) {
  const std::string job =
      "lockstep-run -n 2 --backend nccl sh -c 'CUDA_VISIBLE_DEVICES=$LOCKSTEP_RANK exec trainer" +
      briefly + "'";
  const ProgramResult trained = shell(job);
  EXPECT_EQ(trained.out, four_on_one_gpu({}).out);
  EXPECT_THAT(trained.err, Not(HasSubstr("warning")));

  const Program::Environment failing{{"STAND_IN_FAIL", "ncclCommInitRankConfig"}};
  EXPECT_TRUE(says(shell(job, failing).err, {"sees only 1 of the 2 GPUs", "--gpus-per-task",
                                             "--gpus-per-node=2", "NCCL_P2P_DISABLE=1"}));
  const std::string plain = shell("trainer --world-size 2 --backend nccl", failing).err;
  EXPECT_THAT(plain, HasSubstr("NCCL: an injected error"));
  EXPECT_THAT(plain, Not(::testing::ContainsRegex("Slurm|gloo|refused")));
}

}  // namespace
}  // namespace lockstep::testing
