// Real launchers, each where it is installed.
#include <cstdlib>

#include "tests/cluster/common.h"
#include "tests/support/two_hosts.h"

namespace lockstep::testing {
namespace {

struct Launcher {
  std::string name;
  std::string needs;
  Command command;  ///< Starts four copies of what follows it.
};

std::string torchrun_path() {
  const char* chosen = std::getenv("LOCKSTEP_TEST_TORCHRUN");
  return chosen == nullptr ? "torchrun" : chosen;
}

std::vector<Launcher> launchers() {
  const Command torchrun{torchrun_path(), "--no-python", "--nproc-per-node", "4",
                         "--local-addr",  "127.0.0.1"};
  return {{"OpenMpi",
           "mpirun.openmpi",
           {"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca",
            "oob_tcp_if_include", "lo", "-n", "4"}},
          {"Hydra", "mpiexec.hydra", {"mpiexec.hydra", "-hosts", "127.0.0.1", "-n", "4"}},
          {"Torchrun", torchrun_path(),
           torchrun + Command{"--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"}},
          {"Slurm", "slurmctld", {CLUSTER_PATH, "srun", "--nodes", "1", "-n", "4"}}};
}

class RealLauncher : public ::testing::TestWithParam<Launcher> {
 protected:
  void SetUp() override {
    if (!is_installed(GetParam().needs)) GTEST_SKIP() << GetParam().needs << " is not installed";
    if (GetParam().name == "Slurm" && !TwoHosts::possible())
      GTEST_SKIP() << "needs root, for a network namespace";
  }
  static ProgramResult launch(const Command& command) {
    return Program(GetParam().command + command).wait(Seconds(120));
  }
};

INSTANTIATE_TEST_SUITE_P(Each, RealLauncher, ::testing::ValuesIn(launchers()),
                         [](const auto& test) { return test.param.name; });

TEST_P(RealLauncher, TrainsToTheSameDigestWithNoFurtherSetting) {
  const ProgramResult result = launch(short_training());
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, expected_digest());
  EXPECT_THAT(result.err, HasSubstr("4 ranks on "));
}

TEST_P(RealLauncher, ARanksExceptionIsPrintedOnce) {
  const ProgramResult result = launch(sample("throw"));
  EXPECT_NE(result.status, 0);
  EXPECT_EQ(occurrences(result.err, "rank 3 threw std::out_of_range: the shelf is empty"), 1)
      << result.err;
}

TEST_P(RealLauncher, AConflictingWorldSizeIsRefusedOnce) {
  const ProgramResult result = launch(short_training() + Command{"--world-size", "2"});
  EXPECT_NE(result.status, 0);
  EXPECT_EQ(occurrences(result.err, "--world-size 2 conflicts with the world size of 4"), 1)
      << result.err;
}

class Torchrun : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!is_installed(torchrun_path()))
      GTEST_SKIP() << "torchrun is not installed; LOCKSTEP_TEST_TORCHRUN can name it";
  }
};

TEST_F(Torchrun, ARestartedJobFindsItsNewStoreDespiteTheAgentsOldKeys) {
  const ReservedPort port;
  const std::string script =
      R"(if [ "$TORCHELASTIC_RESTART_COUNT" = 0 ]; then exec "$0" throw; fi; [ "$RANK" != 0 ] || sleep 0.5; exec "$0" sum)";
  const ProgramResult result =
      Program({torchrun_path(), "--no-python", "--nproc-per-node", "3", "--max-restarts", "1",
               "--local-addr", "127.0.0.1", "--master-addr", "127.0.0.1", "--master-port",
               std::to_string(port.number()), "sh", "-c", script, built("tests/sample_program")})
          .wait(Seconds(120));
  EXPECT_TRUE(summed(result, 3));
  EXPECT_THAT(result.err, HasSubstr("the shelf is empty"));
}

TEST_F(Torchrun, TwoAgentsOnTwoHostsTrainToTheSameDigest) {
  if (!TwoHosts::possible()) GTEST_SKIP() << "needs root, for network namespaces";
  const TwoHosts hosts;
  const auto agent = [&](int host) {
    return hosts.on(
        host, Command{torchrun_path(), "--no-python", "--nnodes", "2", "--nproc-per-node", "2",
                      "--node-rank", std::to_string(host), "--master-addr", TwoHosts::ipv4(0),
                      "--local-addr", TwoHosts::ipv4(host)} +
                  short_training());
  };
  Program first(agent(0));
  Program second(agent(1));
  const ProgramResult result = together({first.wait(Seconds(120)), second.wait(Seconds(120))});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, expected_digest());
}

}  // namespace
}  // namespace lockstep::testing
