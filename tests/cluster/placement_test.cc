// Reading launchers' variables.
#include "comm/launch/placement.h"

#include <cstdlib>

#include "tests/cluster/common.h"

namespace lockstep::testing {
namespace {

using detail::MeetingPlace;
using detail::Placement;
using Variables = Program::Environment;

Variables operator|(Variables first, const Variables& second) {
  for (const auto& [name, value] : second) first[name] = value;
  return first;
}

Placement placement_with(const Variables& variables) {
  struct Set {
    const Variables& variables;
    ~Set() {
      for (const auto& [name, value] : variables) unsetenv(name.c_str());
    }
  } const set{variables};
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  return detail::find_placement().value_or(Placement{.launcher = "none"});
}

Variables master() { return {{"MASTER_ADDR", "[fd00::1]"}, {"MASTER_PORT", "1234"}}; }
Variables torchrun() {
  return master() | Variables{{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"TORCHELASTIC_RUN_ID", "none"}};
}
Variables open_mpi() {
  return {{"OMPI_COMM_WORLD_RANK", "2"},
          {"OMPI_COMM_WORLD_SIZE", "3"},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"}};
}
Variables hydra() { return {{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}, {"MPI_LOCALNRANKS", "4"}}; }
Variables batch_script() {
  return {{"SLURM_JOB_ID", "77"},
          {"SLURM_PROCID", "0"},
          {"SLURM_NTASKS", "7"},
          {"SLURM_JOB_NODELIST", "n[01-04]"}};
}
Variables srun() {
  return batch_script() | Variables{{"SLURM_STEP_ID", "0"},
                                    {"SLURM_PROCID", "4"},
                                    {"SLURM_STEP_NUM_TASKS", "5"},
                                    {"SLURM_STEP_TASKS_PER_NODE", "2(x2),1"},
                                    {"SLURM_STEP_NODELIST", "n[02-04]"}};
}

TEST(Placement, TheInnermostLauncherWins) {
  const Variables own{{"LOCKSTEP_RANK", "0"}, {"LOCKSTEP_WORLD_SIZE", "6"}, {"LOCKSTEP_PORT", "1"}};
  EXPECT_EQ(placement_with(srun() | open_mpi() | torchrun() | own).world_size, 6);
  EXPECT_EQ(placement_with(srun() | open_mpi() | torchrun()).launcher, "torchrun");
  EXPECT_EQ(placement_with(srun() | open_mpi()).rank, 2);
  EXPECT_EQ(placement_with(open_mpi() | Variables{{"RANK", "0"}, {"WORLD_SIZE", "1"}}).world_size,
            3);
  EXPECT_EQ(placement_with(srun() | hydra()).rank, 3);
  EXPECT_EQ(placement_with(srun() | Variables{{"PMI_RANK", "4"}, {"PMI_SIZE", "5"}}).launcher,
            "srun");
}

TEST(Placement, ABatchScriptOrAnInteractiveShellIsNotARank) {
  EXPECT_EQ(placement_with(master()).launcher, "none");
  EXPECT_EQ(placement_with(batch_script()).launcher, "none");
  EXPECT_EQ(placement_with(srun() | Variables{{"SLURM_STEP_ID", "4294967290"}}).launcher, "none");
  EXPECT_EQ(
      placement_with(srun() | Variables{{"SLURM_PTY_PORT", "1"}, {"SLURM_TASK_PID", "1"}}).launcher,
      "none");
  EXPECT_EQ(placement_with(srun() | Variables{{"SLURM_PTY_PORT", "1"},
                                              {"SLURM_TASK_PID", std::to_string(getpid())}})
                .launcher,
            "srun");
}

TEST(Placement, SlurmMeetsAtTheStepsFirstNodeOnAPortOfItsOwn) {
  const Placement placement = placement_with(srun());
  EXPECT_EQ(placement.place, MeetingPlace::rank_zero);
  EXPECT_EQ(placement.world_size, 5);
  EXPECT_EQ(placement.host, "n02");
  EXPECT_NE(placement.port, placement_with(srun() | Variables{{"SLURM_STEP_ID", "1"}}).port);
  EXPECT_NE(placement.port, placement_with(srun() | Variables{{"SLURM_JOB_ID", "78"}}).port);
  EXPECT_EQ(placement_with(srun() | master()).host, "fd00::1");
  EXPECT_EQ(placement_with(srun() | master()).port, 1234);
  EXPECT_EQ(placement_with(srun() | Variables{{"SLURM_STEP_TASKS_PER_NODE", "5"}}).place,
            MeetingPlace::local_socket);
}

TEST(Placement, MpiInABatchJobMeetsAtTheJobsFirstNodeWhateverStepItsDaemonIsIn) {
  const Variables mpi = open_mpi() | Variables{{"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}};
  const Placement of_daemon = placement_with(srun() | Variables{{"SLURM_STEP_ID", "3"}} | mpi);
  EXPECT_EQ(of_daemon.host, "n01");
  EXPECT_EQ(of_daemon.port, placement_with(batch_script() | mpi).port);
}

TEST(Placement, NodeListsAreExpanded) {
  EXPECT_EQ(detail::first_node("alpha,beta"), "alpha");
  EXPECT_EQ(detail::first_node("gpu-a[007,9-12],cpu1"), "gpu-a007");
  EXPECT_EQ(detail::first_node("r[1-2]n[3]-ib"), "r1n3-ib");
}

TEST(Placement, AnIncompleteOrBadSetIsRefusedByNameAndIsNeverAWorldOfOne) {
  const auto refusal = [](const Variables& variables) {
    return Program(sample("sum"), variables).wait();
  };
  EXPECT_TRUE(is_refusal(refusal({{"RANK", "0"}}), {"WORLD_SIZE is not set"}));
  EXPECT_TRUE(is_refusal(refusal({{"WORLD_SIZE", "2"}}), {"RANK is not set"}));
  EXPECT_TRUE(
      is_refusal(refusal({{"RANK", "0"}, {"WORLD_SIZE", "2"}}), {"MASTER_ADDR is not set"}));
  EXPECT_TRUE(
      is_refusal(refusal(torchrun() | Variables{{"RANK", "2"}}), {"RANK", "0 to 1", "'2'"}));
  EXPECT_TRUE(is_refusal(refusal(torchrun() | Variables{{"MASTER_PORT", "83724"}}),
                         {"MASTER_PORT", "65535", "'83724'"}));
  EXPECT_TRUE(is_refusal(refusal(open_mpi() | Variables{{"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}}),
                         {"MASTER_ADDR", "mpirun"}));
  EXPECT_TRUE(is_refusal(refusal({{"PMI_ID", "0"}}), {"PMI_SIZE is not set"}));
}

TEST(Placement, RanksWithSlurmsVariablesMeetOnOneHostWithNoAddress) {
  const Variables step = srun() | Variables{{"SLURM_JOB_ID", std::to_string(getpid())},
                                            {"SLURM_STEP_NUM_TASKS", "2"},
                                            {"SLURM_STEP_TASKS_PER_NODE", "2"}};
  Program first(sample("sum"), step | Variables{{"SLURM_PROCID", "0"}});
  Program second(sample("sum"), step | Variables{{"SLURM_PROCID", "1"}});
  EXPECT_TRUE(summed(together({first.wait(), second.wait()}), 2));
}

TEST(Placement, ALaunchersOnlyTaskStartsTheRanksThatItIsAskedFor) {
  const Variables one_task =
      srun() | Variables{{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}};
  for (const Variables& launcher : {one_task, Variables{{"RANK", "0"}, {"WORLD_SIZE", "1"}}}) {
    EXPECT_TRUE(summed(Program(sample("sum") + Command{"--world-size", "2"}, launcher).wait(), 2));
    EXPECT_TRUE(summed(Program(sample("sum"), launcher).wait(), 1));
  }
}

TEST(Placement, AnAddressThatNoLookupCouldFindIsRefusedAtOnce) {
  const auto with = [](const std::string& address) {
    return placement_with(torchrun() | Variables{{"MASTER_ADDR", address}});
  };
  for (const char* address : {"tcp://[::1]:29500", "[::1", "[::1]:29500", "node1:29500", "node1 ",
                              "node1,node2", "10.0.0.256", "a..b", "$HOST", "n[01-04]", "[]"})
    EXPECT_TRUE(
        is_error(error_from([&] { with(address); }), ErrorKind::input, {"MASTER_ADDR", address}))
        << address;
  for (const char* address : {"::1", "fe80::1%lo", "10.0.0.1", "127.1", "job-0.svc_a.local.", "9a"})
    EXPECT_EQ(with(address).host, address);
}

}  // namespace
}  // namespace lockstep::testing
