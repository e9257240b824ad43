// The product, with errors injected.
#include <unistd.h>

#include <csignal>
#include <thread>

#include <lockstep/lockstep.h>

#include "tests/backends/causes.h"
#include "tests/gpu/regrouping.h"
#include "tests/stand_in/stand_in.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

const RunOptions with_nccl{.job = {.backend = "nccl"}};

ProgramResult trainer_without(const std::string& part, const std::string& flags,
                              const std::string& gpus = "0,1,2,3") {
  return Program({"sh", "-c", "exec $0 --world-size 4 --hidden 8 --steps 2 " + flags,
                  built("bin/trainer")},
                 {{"STAND_IN_FAIL", part}, {"CUDA_VISIBLE_DEVICES", gpus}})
      .wait();
}

TEST(Missing, EachPartIsNamedWithWhatToRunInstead) {
  const std::string nccl = "--backend nccl";
  EXPECT_TRUE(is_refusal(trainer_without("driver", nccl), {"no NVIDIA driver", "--backend auto"}));
  EXPECT_TRUE(is_refusal(trainer_without("old driver", nccl), {"driver is for CUDA 11.4"}));
  EXPECT_TRUE(
      is_refusal(trainer_without("", nccl, "-1"), {"CUDA_VISIBLE_DEVICES='-1' leaves no GPU"}));
  EXPECT_TRUE(is_refusal(trainer_without("libnccl", nccl),
                         {"NCCL cannot be loaded", "--backend gloo --device cuda"}));
  const ProgramResult no_cublas = trainer_without("libcublas", nccl + " --sum-order any");
  EXPECT_EQ(trainer_without("libcublas", nccl).status, 0);
  EXPECT_EQ(no_cublas.status, 2);
  EXPECT_EQ(occurrences(no_cublas.err, "cuBLAS cannot be loaded"), 1) << no_cublas.err;
}

TEST(Missing, WithoutNcclAutoSaysSoOnceAndGlooStillTakesTheGpus) {
  const ProgramResult automatic = trainer_without("libnccl", "");
  EXPECT_EQ(occurrences(automatic.err, "every rank has a GPU, but NCCL cannot be loaded"), 1)
      << automatic.err;
  EXPECT_EQ(automatic.status, 0);
  EXPECT_EQ(trainer_without("libnccl", "--backend gloo --device cuda").out,
            trainer_without("", "--backend nccl").out);
}

TEST(Missing, AutoSaysOnceWhyItLeavesGpusUnused) {
  EXPECT_EQ(occurrences(trainer_without("", "", "0").err, "CPUs, since 4 ranks have only 1 GPU"),
            1);
  EXPECT_EQ(occurrences(trainer_without("old driver", "", "").err,
                        "CPUs, since the NVIDIA driver is for"),
            1);
  EXPECT_THAT(trainer_without("", "--device cpu", "0").err + trainer_without("", "", "-1").err +
                  trainer_without("driver", "", "").err,
              Not(HasSubstr("warning")));
}

TEST(Injected, ATimeoutOnTheGpuNamesAFrozenRank) {
  const JobOutcome outcome = run_job(3,
                                     [](Group& world) {
                                       Tensor x = Tensor::ones({4}, Device::cuda);
                                       world.all_reduce(x);
                                       wait_for_gpu();
                                       stand_in::run_only_when_awaited();
                                       world.all_reduce(x);
                                       if (world.rank() == 1) std::raise(SIGSTOP);
                                       wait_for_gpu();
                                     },
                                     {.job = {.backend = "nccl", .timeout = Seconds(2)}});
  expect_cause(outcome, {ErrorKind::timeout, {1}, {"for its GPU", "rank 1 did not answer"}, {1}});
}

/// Rank 1's second operation meets the error. All then wait for a result, outside any call.
JobOutcome sum_twice_with(const std::string& what, const RunOptions& options = with_nccl) {
  return run_job(
      3,
      [&](Group& world) {
        Tensor x = Tensor::ones({4}, Device::cuda);
        const Group other = world.subgroup({2, 1, 0});
        other.all_reduce(x);
        world.all_reduce(x);
        wait_for_gpu();
        if (world.rank() == 1) stand_in::fail(what);
        world.all_reduce(x);
        other.all_reduce(x);
        ADD_FAILURE() << "a spoiled result reached the host: " << sum(x);
      },
      options);
}

TEST(Injected, ACallOfNcclFails) {
  expect_cause(sum_twice_with("ncclAllReduce"),
               {ErrorKind::transport,
                {1},
                {"rank 1 failed in all_reduce(float32[4], sum)", "NCCL: an injected"}});
}

TEST(Injected, QueuedWorkFailsAfterItsCallHasReturned) {
  expect_cause(sum_twice_with("network"),
               {ErrorKind::transport, {1}, {"rank 1 failed in all_reduce at injected_test.cc:"}});
}

TEST(Injected, QueuedWorkNeverEnds) {
  const JobOutcome outcome =
      sum_twice_with("silently", {.job = {.backend = "nccl", .timeout = Seconds(3)}});
  EXPECT_TRUE(
      is_error(outcome.failure, ErrorKind::timeout, {"for its GPU to finish all_reduce at"}));
  for (const RankOutcome& rank : outcome.ranks)
    EXPECT_TRUE(is_error(rank.error, ErrorKind::timeout, {}));
}

TEST(Injected, TheWatchdogAbortsWhileAllOfCudaIsBlockedBehindTheStuckWork) {
  const JobOutcome outcome = run_job(
      2,
      [](Group& world) {
        Tensor x = Tensor::ones({4}, Device::cuda);
        stand_in::fail("slow loading");
        stand_in::fail("silently");
        world.all_reduce(x);
        world.barrier();
        if (world.rank() == 1) {
          sleep_for(0.2);
          std::raise(SIGKILL);
        }
        sum(x * x);
      },
      with_nccl);
  expect_cause(outcome, {ErrorKind::killed, {1}, {"SIGKILL"}, {1}});
}

TEST(Injected, RanksRegroupThoughASumWasCutOffOnTheirGpus) {
  for (const std::string& sync : sync_strategies()) {
    expect_to_outlive(sync, [](int call) {
      if (call > 1) return;
      stand_in::fail("silently");
      std::thread([] {
        sleep_for(0.3);
        std::raise(SIGKILL);
      }).detach();
    });
  }
}

TEST(Injected, CudaOrCublasFails) {
  for (const std::string call :
       {"cudaMallocFromPoolAsync", "cudaLaunchKernel", "cublasSgemm_v2", "cudaStreamQuery"}) {
    const JobOutcome outcome = run_job(
        2,
        [&](Group& world) {
          if (world.rank() == 1) stand_in::fail(call);
          const Tensor x = Tensor::ones({2, 2}, Device::cuda);
          Tensor product = x.clone();
          float total = sum(matmul(x, x, product, {.any_order = true}));
          world.all_reduce(total);
        },
        with_nccl);
    expect_cause(
        outcome,
        {ErrorKind::gpu, {1}, {"rank 1: ", "failed in " + call.substr(0, call.find('_'))}, {1}});
  }
}

TEST(Lifetime, CommunicatorsAreMadeAtFirstUseAndEndedCleanly) {
  on_ranks(
      3,
      [](Group& world) {
        const auto made = [] { return stand_in::calls_of("ncclCommInitRankConfig"); };
        const Group pair = world.subgroup({0, 1});
        world.barrier();
        EXPECT_EQ(made(), 0);
        int x = 0;
        for (int round = 0; round < 2; ++round) {
          world.all_reduce(x);
          if (world.rank() == 0) world.send(x, 1);
          if (world.rank() == 1) world.recv(x, 0);
          if (pair.is_member()) pair.all_reduce(x);
        }
        EXPECT_EQ(made(), pair.is_member() ? 2 : 1);
        std::atexit([] {
          const bool clean =
              stand_in::calls_of("ncclCommAbort") == 0 &&
              stand_in::calls_of("ncclCommDestroy") == stand_in::calls_of("ncclCommInitRankConfig");
          if (!clean) _exit(3);
        });
      },
      with_nccl);
}

// The slow events keep the backlog's own thread from seeing that the send has ended.
TEST(Lifetime, TheLastMessageArrivesOverSocketsThoughItsSenderExitsAtOnce) {
  on_ranks(2,
           [](Group& world) {
             setenv("NCCL_HOSTID", std::to_string(world.rank()).c_str(), 1);
             Tensor x = Tensor::full({4}, world.rank() + 1, Device::cuda);
             stand_in::run_only_when_awaited();
             stand_in::fail("slow events");
             if (world.rank() == 0) return world.send(x, 1);
             world.recv(x, 0);
             sleep_for(0.5);
             EXPECT_EQ(max(x), 1);
           },
           {.job = {.backend = "nccl", .timeout = patient(Seconds(10))}});
}

TEST(Lifetime, ARankThatFinishesLongBeforeTheOthersExitsAtTheDeadline) {
  on_ranks(
      3,
      [](Group& world) {
        int pid = getpid();
        world.broadcast(pid, 0);
        if (world.rank() == 0) return;
        while (std::filesystem::exists("/proc/" + std::to_string(pid))) sleep_for(0.05);
        int one = 1;
        world.subgroup({1, 2}).all_reduce(one);
        EXPECT_EQ(one, 2);
      },
      with_nccl);
}

TEST(Lifetime, ACpuJobOnAMachineWithGpusLoadsNothing) {
  for (const JobOptions& job : {JobOptions{.backend = "gloo"}, JobOptions{.device = Device::cpu}}) {
    on_ranks(2,
             [](Group& world) {
               Tensor x = matmul(Tensor::ones({2, 2}), Tensor::ones({2, 2}));
               world.all_reduce(x);
               for (const char* what : {"libnccl", "libcublas", "cudaGetDeviceCount"})
                 EXPECT_EQ(stand_in::calls_of(what), 0) << what;
             },
             {job});
  }
}

TEST(Lifetime, AGpuThatWasUsedBeforeJoiningIsRefusedIfItIsTheWrongOne) {
  const Tensor early = Tensor::ones({1}, Device::cuda);
  const JobOutcome outcome = run_job(2, [](Group&) {}, with_nccl);
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::input, {"used GPU 0 before it joined"}));
}

}  // namespace
}  // namespace lockstep::testing
