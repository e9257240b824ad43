// What collectives must do with GPU buffers, beyond the suites that every backend passes.
#include <unistd.h>

#include <csignal>

#include <lockstep/lockstep.h>

#include "tests/backends/causes.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

class OnGpu : public ::testing::TestWithParam<std::string> {
 protected:
  static RunOptions options() { return {.job = {.backend = GetParam(), .device = Device::cuda}}; }
};

INSTANTIATE_TEST_SUITE_P(Backends, OnGpu, ::testing::Values("nccl", "gloo", "shm"),
                         [](const auto& test) { return test.param; });

TEST_P(OnGpu, EachRankAddsATensorOfOnesToItselfOnTheGpuOfItsLocalRank) {
  on_ranks(
      4,
      [](Group& world) {
        const Tensor ones = Tensor::ones({2, 2}, Device::cuda);
        EXPECT_THAT(values_of(ones + ones), ElementsAre(2, 2, 2, 2));
        EXPECT_EQ(use_gpu(), world.rank() % gpu_count());
      },
      options());
}

/// Returns whether every result was right. Nothing in it waits for the GPU until the end.
bool computes_and_communicates_in_order(const Group& world) {
  Tensor x = Tensor::zeros({5000}, Device::cuda);
  Tensor y = Tensor::zeros({5000}, Device::cuda);
  double expected = 0;
  for (int round = 0; round < 6; ++round) {
    x += 1;
    Pending sum = world.all_reduce_async(x);
    y += 1;
    round % 2 == 0 ? sum.wait() : void(sum = Pending());
    x += y;
    world.all_reduce(x);
    expected = (((expected + 1) * world.size()) + round + 1) * world.size();
  }
  return min(x) == expected && max(x) == expected;
}

TEST_P(OnGpu, CollectivesAreInOrderWithComputation) {
  on_ranks(
      3, [](Group& world) { EXPECT_TRUE(computes_and_communicates_in_order(world)); }, options());
}

TEST_P(OnGpu, MembersMayDifferInDeviceAndInTheLayoutOfTheirParts) {
  on_ranks(
      3,
      [](Group& world) {
        const Device device = world.rank() == 1 ? Device::cpu : Device::cuda;
        Tensor own = Tensor::full({2}, world.rank(), device);
        Tensor all = Tensor::zeros({3, 2}, device);
        const Parts parts = world.rank() == 2
                                ? Parts{all.select(0, 0), all.select(0, 1), all.select(0, 2)}
                                : Parts(all);
        world.all_gather(own, parts);
        EXPECT_THAT(values_of(all), ElementsAre(0, 0, 1, 1, 2, 2));
        world.reduce_scatter(parts, own);
        EXPECT_THAT(values_of(own), Each(3 * world.rank()));
      },
      options());
}

TEST_P(OnGpu, RingsOfLargeMessagesFinishHoweverTheRanksArrive) {
  on_ranks(
      4,
      [](Group& world) {
        Tensor out = Tensor::full({1 << 20}, world.rank(), Device::cuda);
        Tensor in = Tensor::empty(out.shape(), Device::cuda);
        for (int round = 0; round < 24; ++round) {
          sleep_for(0.002 * ((round * 7 + world.rank() * (round / 3)) % 4));
          const int shift = 1 + (round % 3);
          world.send_recv(out, (world.rank() + shift) % 4, in, (world.rank() + 4 - shift) % 4);
          std::swap(in, out);
        }
        EXPECT_EQ(min(out), world.rank());  // The shifts add up to whole turns.
      },
      options());
}

TEST_P(OnGpu, OneRankDoublesALargeTensorAndSendsItAfterTheOthersHaveLeft) {
  on_ranks(
      4,
      [](Group& world, Store& store) {
        if (world.rank() == 0 || world.rank() == 3) {
          store.set(std::to_string(world.rank()), std::to_string(getpid()));
          return;
        }
        for (const char* rank : {"0", "3"}) {
          while (std::filesystem::exists("/proc/" + store.get(rank))) sleep_for(0.01);
        }
        const Tensor doubled = cast(Tensor::arange(1 << 21, Device::cuda) * 2, DType::int64);
        Tensor received = Tensor::empty(doubled.shape(), {DType::int64, Device::cuda});
        world.rank() == 1 ? world.send(doubled, 2) : world.recv(received, 1);
        EXPECT_TRUE(world.rank() == 1 || equal(received, doubled));
      },
      options());
}

TEST_P(OnGpu, PairsGatherTheirInputsInEveryForwardPass) {
  on_ranks(
      4,
      [](Group& world) {
        const nn::Model model(nn::Linear(3, 2), 0, Device::cuda);
        nn::Context context;
        const int first = world.rank() / 2 * 2;
        Tensor gathered = Tensor::empty({8, 3}, Device::cuda);
        Tensor expected = Tensor::full({8, 3}, first, Device::cuda);
        fill(expected.slice(0, 4, 8), first + 1);
        const Tensor outputs = clone(model.forward(expected, context));
        for (int pass = 0; pass < 20; ++pass) {
          world.subgroup({first, first + 1})
              .all_gather(Tensor::full({4, 3}, world.rank(), Device::cuda), gathered);
          EXPECT_TRUE(equal(model.forward(gathered, context), outputs));
        }
      },
      options());
}

TEST_P(OnGpu, ARankMayExitWithItsLastOperationStillQueued) {
  on_ranks(
      2,
      [](Group& world) {
        Tensor x = Tensor::full({1 << 20}, world.rank() + 1, Device::cuda);
        world.broadcast(x, 0);
        if (world.rank() == 0) std::exit(0);
        EXPECT_EQ(max(x), 1);
      },
      options());
}

TEST_P(OnGpu, BadBuffersAreRefusedAndTheGroupStaysUsable) {
  on_ranks(
      2,
      [](Group& world) {
        std::vector<float> host(2);
        Tensor x = Tensor::ones({1}, Device::cuda);
        EXPECT_TRUE(refuses([&] { world.all_gather(x, host); }, {"all_gather at", "one device"}));
        EXPECT_TRUE(refuses(
            [&] { world.all_reduce(Buffer(host.data(), DType::float32, {2}, Device::cuda)); },
            {"not on this rank's GPU"}));
        world.all_reduce(x);
        EXPECT_EQ(sum(x), 2);
      },
      options());
}

TEST_P(OnGpu, AMismatchIsNamedAndEarlierResultsStayGood) {
  const JobOutcome outcome = run_job(
      3,
      [](Group& world) {
        Tensor x = Tensor::ones({world.rank() == 1 ? 5 : 4}, Device::cuda);
        world.all_reduce(x.slice(0, 0, 4));
        wait_for_gpu();
        world.barrier();
        EXPECT_TRUE(error_from([&] { world.all_reduce(x); }));
        EXPECT_THAT(values_of(x.slice(0, 0, 4)), Each(3));
        world.barrier();
      },
      options());
  expect_cause(outcome, {ErrorKind::mismatch, {1}, {"float32[5]", "float32[4]"}});
}

TEST_P(OnGpu, ARankIsKilledWithWorkQueuedOnTwoGroups) {
  const JobOutcome outcome = run_job(
      3,
      [](Group& world) {
        const Group reversed = world.subgroup({2, 1, 0});
        Tensor x = Tensor::zeros({1 << 20}, Device::cuda);
        for (int round = 0;; ++round) {
          world.all_reduce(x);
          reversed.all_reduce(x);
          if (round == 3 && world.rank() == 1) std::raise(SIGKILL);
          if (round >= 3) sum(x);
        }
      },
      options());
  expect_cause(outcome, {ErrorKind::killed, {1}, {"SIGKILL"}, {1}});
}

TEST_P(OnGpu, TheBenchmarkFindsEveryCollectiveRight) {
  const ProgramResult result =
      Program({built("bin/lockstep-bench"), "--world-size", "2", "--device", "cuda", "--bytes",
               "4K", "--backend", GetParam()})
          .wait();
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(lines_of(result.out).size(), 12);
}

TEST(Choice, AutoTakesNcclOnlyIfEveryRankHasAGpuOfItsOwn) {
  const auto expect = [](int ranks, std::optional<Device> wanted, bool nccl, Device device) {
    on_ranks(ranks,
             [&](Group& world) {
               EXPECT_EQ(world.backend() == "nccl", nccl);
               EXPECT_EQ(world.device(), device);
             },
             {.job = {.device = wanted}});
  };
  expect(gpu_count(), {}, true, Device::cuda);
  expect(gpu_count(), Device::cpu, false, Device::cpu);
  expect(gpu_count() + 1, {}, false, Device::cpu);
  expect(gpu_count() + 1, Device::cuda, false, Device::cuda);
}

}  // namespace
}  // namespace lockstep::testing
