// What the Python package needs for another framework's tensors: streams other than the default
// one, calls that can be polled, and a backend that follows the buffers.
#include <cuda_runtime_api.h>

#include <lockstep/base/detail/kernel.h>
#include <lockstep/lockstep.h>

#include "tests/backends/causes.h"
#include "tests/stand_in/stand_in.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

const RunOptions following_buffers{.job = {.follow_buffers = true}};

cudaStream_t new_stream() {
  use_gpu();
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
  return stream;
}

TEST(Frameworks, TheResultOfACallThatIsDoneCanBeReadWithoutWaiting) {
  on_ranks(
      2,
      [](Group& world) {
        stand_in::run_only_when_awaited();
        Tensor x = Tensor::ones({3}, Device::cuda);
        const Pending sum = world.all_reduce_async(x);
        while (!sum.done()) sleep_for(0.001);
        EXPECT_THAT(values_of(x), Each(2));
      },
      following_buffers);
}

TEST(Frameworks, ACallInAGroupOfOneStillOrdersTheStreamThatWaits) {
  on_ranks(
      1,
      [](Group& world) {
        stand_in::run_only_when_awaited();
        Tensor x = Tensor::zeros({3}, Device::cuda);
        wait_for_gpu();
        detail::gpu::compute_stream = new_stream();
        x += 1;
        const Pending sum = world.all_reduce_async(x);
        detail::gpu::compute_stream = nullptr;
        sum.wait();
        EXPECT_THAT(values_of(x), Each(1));
      },
      following_buffers);
}

TEST(Frameworks, ACallThatWasAbortedIsNeverSaidToBeDone) {
  const JobOutcome outcome = run_job(
      2,
      [](Group& world) {
        Tensor x = Tensor::ones({3}, Device::cuda);
        world.all_reduce(x);
        wait_for_gpu();
        stand_in::fail("network");
        const Pending sum = world.all_reduce_async(x);
        while (!sum.done()) sleep_for(0.001);
        std::puts("the sum is done");
      },
      following_buffers);
  EXPECT_NE(outcome.status, 0);
  for (const RankOutcome& rank : outcome.ranks) EXPECT_EQ(rank.out, "");
}

TEST(Frameworks, ACallIsInOrderWithItsThreadsStreamAndLeavesTheDefaultOneAlone) {
  on_ranks(
      2,
      [](Group& world) {
        stand_in::run_only_when_awaited();
        detail::gpu::compute_stream = new_stream();
        Tensor x = Tensor::ones({3}, Device::cuda);
        world.all_reduce(x);
        x += 1;
        world.all_reduce_async(x).wait();
        EXPECT_EQ(cudaStreamQuery(cudaStreamLegacy), cudaSuccess);
        EXPECT_THAT(values_of(x), Each(6));
      },
      following_buffers);
}

TEST(Frameworks, ADroppedCallHoldsUpTheStreamThatItWasStartedOn) {
  on_ranks(
      2,
      [](Group& world) {
        stand_in::run_only_when_awaited();
        void* const side = detail::gpu::compute_stream = new_stream();
        Tensor x = Tensor::ones({3}, Device::cuda);
        Pending sum = world.all_reduce_async(x);
        detail::gpu::compute_stream = nullptr;
        sum = {};
        detail::gpu::compute_stream = side;
        EXPECT_THAT(values_of(x), Each(2));
      },
      following_buffers);
}

TEST(Frameworks, OnlyCallsOnGpuBuffersReachTheGpu) {
  on_ranks(
      3,
      [](Group& world) {
        EXPECT_EQ(world.backend(), "shm+nccl");
        const Group reversed = world.subgroup({2, 1, 0});
        const auto sum_and_pass_on = [&](Device device) {
          Tensor x = Tensor::full({2}, world.rank(), device);
          Tensor received = Tensor::empty({2}, device);
          reversed.all_reduce(x);
          world.send_recv(x, (world.rank() + 1) % 3, received, (world.rank() + 2) % 3);
          EXPECT_THAT(values_of(received), Each(3));
        };
        sum_and_pass_on(Device::cpu);
        EXPECT_EQ(stand_in::calls_of("cudaSetDevice"), 0);  // Even that takes memory on the GPU.
        sum_and_pass_on(Device::cuda);
        EXPECT_GT(stand_in::calls_of("ncclCommInitRankConfig"), 0);
      },
      following_buffers);
}

TEST(Frameworks, AMemberWhoseGpuBuffersAreEmptyStillMeetsTheOthers) {
  on_ranks(
      2,
      [](Group& world) {
        const Tensor own = Tensor::ones({world.rank() == 0 ? 2 : 0}, Device::cuda);
        Tensor all = Tensor::zeros({2}, Device::cuda);
        world.gatherv(own, world.rank() == 0 ? Parts::cut(all, {2, 0}) : Parts(), 0);
        EXPECT_THAT(values_of(all), Each(world.rank() == 0 ? 1 : 0));

        const Tensor nothing = Tensor::ones({0});  // On the CPU, as torch.empty(0) is.
        world.all_gatherv(world.rank() == 0 ? own.view() : nothing.view(), Parts::cut(all, {2, 0}));
        EXPECT_THAT(values_of(all), Each(1));
      },
      following_buffers);
}

TEST(Frameworks, AMemberWhoseBufferIsOnAnotherDeviceIsNamed) {
  const JobOutcome outcome = run_job(
      3,
      [](Group& world) {
        Tensor x = Tensor::ones({4}, world.rank() == 1 ? Device::cpu : Device::cuda);
        world.all_reduce(x);
      },
      following_buffers);
  expect_cause(outcome, {ErrorKind::mismatch, {1}, {"all_reduce(float32[4], sum, on the GPU)"}});
}

}  // namespace
}  // namespace lockstep::testing
