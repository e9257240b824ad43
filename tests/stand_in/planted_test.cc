// Proof that the stand-in bites: each test plants a mistake, and sees it caught.
#include <thread>

#include <cublas_v2.h>
#include <nccl.h>

#include <lockstep/lockstep.h>

#include "base/gpu/waiting.h"
#include "tests/stand_in/kernels.h"
#include "tests/stand_in/stand_in.h"
#include "tests/support/expect.h"
#include "tests/support/products.h"

namespace lockstep::testing {
namespace {

using RawBody = std::function<void(const Group& world, float* on_gpu)>;

/// The ranks use Lockstep only to meet, and call NVIDIA's interfaces themselves.
JobOutcome run_raw(int ranks, const RawBody& body, Seconds deadline = Seconds(60)) {
  return run_job(ranks,
                 [&](Group& world) {
                   Tensor memory = Tensor::zeros({16}, Device::cuda);
                   wait_for_gpu();
                   body(world, memory.data());
                   world.barrier();
                 },
                 {.job = {.backend = "gloo"}, .deadline = deadline});
}

::testing::AssertionResult is_caught(int ranks, const RawBody& body, const std::string& rule) {
  std::string errors;
  for (const RankOutcome& rank : run_raw(ranks, body).ranks) errors += rank.err;
  return says(errors, {"stand-in: " + rule});
}

ncclResult_t settle(ncclComm_t communicator) {
  ncclResult_t state = ncclInProgress;
  while (state == ncclInProgress) ncclCommGetAsyncError(communicator, &state);
  return state;
}

ncclComm_t begin_communicator(const Group& world) {
  ncclUniqueId id{};
  if (world.rank() == 0) ncclGetUniqueId(&id);
  world.broadcast(id.internal, 0);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t communicator = nullptr;
  ncclCommInitRankConfig(&communicator, world.size(), id, world.rank(), &config);
  return communicator;
}

ncclComm_t make_communicator(const Group& world) {
  ncclComm_t communicator = begin_communicator(world);
  EXPECT_EQ(settle(communicator), ncclSuccess);
  world.barrier();  // A rank that is caught dies, which would fail one that is still connecting.
  return communicator;
}

void begin_sum(float* x, ncclComm_t communicator, std::size_t count = 4) {
  ncclAllReduce(x, x, count, ncclFloat32, ncclSum, communicator, nullptr);
}

void queue_sum(float* x, ncclComm_t communicator) {
  begin_sum(x, communicator);
  settle(communicator);
}

TEST(Planted, NoMistake) {
  const JobOutcome outcome = run_raw(2, [](const Group& world, float* x) {
    ncclComm_t communicator = make_communicator(world);
    queue_sum(x, communicator);
    wait_for_gpu();
    ncclCommFinalize(communicator);
    EXPECT_EQ(settle(communicator), ncclSuccess);
    ncclCommDestroy(communicator);
  });
  EXPECT_EQ(outcome.status, 0) << outcome.log;
}

TEST(Planted, HostCodeTouchesDeviceMemory) {
  EXPECT_TRUE(
      is_caught(1, [](const Group&, float* x) { *x = 1; }, "host code touched device memory"));
}

TEST(Planted, AKernelIsGivenHostMemoryOrRunsPastItsOwn) {
  const auto on_gpu = [](float* x, std::int64_t length) {
    return View(x, DType::float32, Layout({length}), Device::cuda);
  };
  EXPECT_TRUE(is_caught(
      1, [&](const Group&, float*) { fill(on_gpu(std::vector<float>(4).data(), 4), 0); },
      "the GPU was given host memory"));
  EXPECT_TRUE(is_caught(
      1, [&](const Group&, float* x) { sum(fill(on_gpu(x, 100), 0)); },
      "a kernel went outside its memory"));
}

// The stream that uses the memory is not the one on which it is allocated, or freed.
TEST(Planted, MemoryIsUsedOutOfOrderWithItsStream) {
  using namespace detail::gpu;
  const auto use_on_other_stream = [](bool before_release) {
    return [=](const Group&, float* x) {
      stand_in::run_only_when_awaited();
      void* const memory = allocate(4, Stream::compute);
      if (before_release) wait_for_gpu();
      queue_copy(memory, x, 4, Stream::comm);
      if (before_release) {
        release(memory, Stream::compute);
        wait_for_gpu();
      }
      wait_for(Stream::comm);
    };
  };
  EXPECT_TRUE(is_caught(1, use_on_other_stream(false),
                        "a kernel went outside its memory, or used it before"));
  EXPECT_TRUE(is_caught(1, use_on_other_stream(true), "the GPU was given memory that is freed"));
}

TEST(Planted, AResultIsReadWithoutWaiting) {
  const JobOutcome outcome = run_raw(1, [](const Group&, float* x) {
    stand_in::run_only_when_awaited();
    auto* const landing = static_cast<float*>(detail::gpu::allocate_pinned(sizeof(float)));
    cudaMemcpyAsync(landing, x, sizeof(float), cudaMemcpyDefault, nullptr);
    EXPECT_NE(*landing, 0);
    wait_for_gpu();
    EXPECT_EQ(*landing, 0);
  });
  EXPECT_EQ(outcome.status, 0) << outcome.log;
}

// In the product itself: its first wait of one stream for the other is left out, or its second.
TEST(Planted, OneStreamDoesNotWaitForTheOther) {
  for (const int kept : {0, 1, 2}) {
    on_ranks(2,
             [&](Group& world) {
               Tensor x = Tensor::ones({4}, Device::cuda);
               world.all_reduce(x);
               ASSERT_EQ(max(x), 2);
               stand_in::run_only_when_awaited();
               stand_in::fail("cudaStreamWaitEvent", kept);
               x += 1;
               world.all_reduce(x);
               x *= x;
               EXPECT_EQ(max(x) == 36, kept == 2);
               detail::gpu::wait_for(detail::gpu::Stream::comm);  // Before x is freed.
             },
             {.job = {.backend = "nccl"}});
  }
}

TEST(Planted, ACallComesBeforeInProgressClears) {
  EXPECT_TRUE(is_caught(
      2, [](const Group& world, float* x) { begin_sum(x, begin_communicator(world)); },
      "a call came before ncclInProgress cleared"));
  EXPECT_TRUE(is_caught(
      2,
      [](const Group& world, float* x) {
        begin_sum(x, make_communicator(world));
        detail::gpu::Event().record(detail::gpu::Stream::compute);
      },
      "a stream was used before ncclInProgress cleared"));
}

TEST(Planted, TheOrderAcrossCommunicatorsDiffers) {
  EXPECT_TRUE(is_caught(
      2,
      [](const Group& world, float* x) {
        const std::array communicators{make_communicator(world), make_communicator(world)};
        for (ncclComm_t communicator : communicators) queue_sum(x, communicator);
        queue_sum(x, communicators.at(world.rank()));
        queue_sum(x, communicators.at(1 - world.rank()));
        sleep_for(60);  // Until the launcher ends it: the stuck work would keep it from leaving.
      },
      "ranks differ in the order of their calls across communicators"));
}

TEST(Planted, ARingQueuesAllItsSendsFirst) {
  const JobOutcome outcome = run_raw(
      3,
      [](const Group& world, float* x) {
        ncclComm_t communicator = make_communicator(world);
        queue_sum(x, communicator);
        ncclSend(x, 1, ncclFloat32, (world.rank() + 1) % 3, communicator, nullptr);
        settle(communicator);
        ncclRecv(x + 1, 1, ncclFloat32, (world.rank() + 2) % 3, communicator, nullptr);
        settle(communicator);
        wait_for_gpu();
      },
      Seconds(1));
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::stopped, {"deadline"}));
}

TEST(Planted, ASenderAbortsOnceItsKernelHasEndedAndTheMessageIsLost) {
  const auto send_and = [](ncclResult_t (*end)(ncclComm_t)) -> RawBody {
    return [end](const Group& world, float* x) {
      setenv("NCCL_HOSTID", std::to_string(world.rank()).c_str(), 1);
      ncclComm_t communicator = make_communicator(world);
      stand_in::run_only_when_awaited();
      world.rank() == 0 ? ncclSend(x, 1, ncclFloat32, 1, communicator, nullptr)
                        : ncclRecv(x, 1, ncclFloat32, 0, communicator, nullptr);
      settle(communicator);
      if (world.rank() == 0) {
        wait_for_gpu();
        end(communicator);
      }
      world.barrier();
      if (world.rank() == 0) return;
      cudaStreamQuery(nullptr);  // The stand-in runs the work when it is asked a second time.
      EXPECT_EQ(cudaStreamQuery(nullptr), end == ncclCommAbort ? cudaErrorNotReady : cudaSuccess);
      ncclCommAbort(communicator);
    };
  };
  for (const auto end : {ncclCommAbort, ncclCommFinalize}) {
    const JobOutcome outcome = run_raw(2, send_and(end));
    EXPECT_EQ(outcome.status, 0) << outcome.log;
  }
}

TEST(Planted, CountsDiffer) {
  EXPECT_TRUE(is_caught(
      2,
      [](const Group& world, float* x) {
        begin_sum(x, make_communicator(world), 1 + world.rank());
      },
      "ranks differ in a call, count"));
}

TEST(Planted, TwoRanksAreOnOneDevice) {
  const JobOutcome outcome = run_raw(5, [](const Group& world, float*) {
    EXPECT_EQ(settle(begin_communicator(world)), ncclInvalidUsage);
  });
  EXPECT_EQ(outcome.status, 0) << outcome.log;
}

TEST(Planted, AThreadForgetsToChooseItsDevice) {
  EXPECT_TRUE(is_caught(
      2, [](const Group&, float*) { std::thread([] { cudaStreamQuery(nullptr); }).join(); },
      "a thread's current GPU is not its rank's"));
}

TEST(Planted, AThreadThatHasNotChosenItsDeviceEndsACommunicator) {
  for (const auto end : {ncclCommFinalize, ncclCommDestroy, ncclCommAbort}) {
    EXPECT_TRUE(is_caught(
        2,
        [&](const Group& world, float*) {
          ncclComm_t communicator = make_communicator(world);
          if (world.rank() == 1) std::thread(end, communicator).join();
        },
        "a thread's current GPU is not its rank's"));
  }
}

TEST(Planted, ALeadingDimensionIsWrong) {
  const auto with_pitch = [](int pitch) {
    return [pitch](const Group&, float* x) {
      cublasHandle_t handle = nullptr;
      cublasCreate(&handle);
      const float one = 1;
      const float zero = 0;
      cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 3, 1, 2, &one, x, pitch, x + 6, 2, &zero, x + 8,
                  3);
      wait_for_gpu();
    };
  };
  EXPECT_EQ(run_raw(1, with_pitch(3)).status, 0);
  EXPECT_TRUE(is_caught(1, with_pitch(2), "a leading dimension is less"));
  EXPECT_TRUE(is_caught(1, with_pitch(14), "the GPU was given memory that is freed, or too short"));
}

TEST(Planted, ACommunicatorIsUsedAfterAbortOrByTwoThreads) {
  EXPECT_TRUE(is_caught(
      1,
      [](const Group& world, float*) {
        ncclComm_t communicator = make_communicator(world);
        ncclCommAbort(communicator);
        settle(communicator);
      },
      "a communicator was used after abort"));
  EXPECT_TRUE(is_caught(
      1,
      [](const Group& world, float*) {
        ncclComm_t communicator = make_communicator(world);
        ncclGroupStart();
        std::thread([&] { ncclCommAbort(communicator); }).join();
      },
      "two threads were inside NCCL at once"));
}

TEST(Planted, FinalizeWaitsForEveryMemberAndDestroyNeedsIt) {
  EXPECT_TRUE(is_caught(
      2,
      [](const Group& world, float*) {
        ncclComm_t communicator = make_communicator(world);
        if (world.rank() == 0) {
          ncclCommFinalize(communicator);
          ncclResult_t state = ncclSuccess;
          for (int poll = 0; poll < 100; ++poll) ncclCommGetAsyncError(communicator, &state);
          EXPECT_EQ(state, ncclInProgress);
        }
        world.barrier();
        if (world.rank() == 1) ncclCommDestroy(communicator);
      },
      "destroy can block"));
}

TEST(Planted, TheThreadsOfABlockDoNotWorkTogether) {
  const auto launching = [](stand_in::Kernel kernel) {
    return [kernel](const Group&, float*) {
      const int argument = 0;
      stand_in::launch(kernel, dim3(1), dim3(64), 0, &argument, sizeof(argument), cudaStreamLegacy);
      wait_for_gpu();
    };
  };
  const stand_in::Kernel skips_a_barrier = [](std::int64_t, const void*) {
    if (threadIdx.x != 5) __syncthreads();
  };
  const stand_in::Kernel skips_a_shuffle = [](std::int64_t, const void*) {
    if (threadIdx.x % 32 < 16) __shfl_xor_sync(~0U, 1, 1);
  };
  const stand_in::Kernel leaves_out_its_partner = [](std::int64_t, const void*) {
    __shfl_xor_sync(0xFFFFU << (threadIdx.x & 16), 1, 16);
  };
  const stand_in::Kernel forgets_a_copy = [](std::int64_t, const void*) {
    __shared__ std::array<float, 2> room;
    __pipeline_memcpy_async(room.data(), &room[1], sizeof(float));
  };
  EXPECT_TRUE(is_caught(1, launching(skips_a_barrier), "not all threads of a block reached"));
  EXPECT_TRUE(is_caught(1, launching(skips_a_shuffle), "not all threads of a block reached"));
  EXPECT_TRUE(is_caught(1, launching(leaves_out_its_partner), "a shuffle's mask leaves out"));
  EXPECT_TRUE(is_caught(1, launching(forgets_a_copy), "a thread ended before its copies"));
}

TEST(StandIn, EachBarrierOfTheProductIsMissedWhenItIsDropped) {
  const auto products_are_right = [] {
    return std::ranges::all_of(std::vector<ProductCase>{{40, 50, 40, {5, 50}}, {1, 600, 40, {}}},
                               [](const ProductCase& one) {
                                 return one.hash_on(Device::cuda) == one.hash_on(Device::cpu);
                               });
  };
  int barriers = 0;
  for (const std::string file :
       {"/tensor/kernels/cuda/tiles.h", "/tensor/kernels/cuda/product.cc"}) {
    const std::vector<std::string> lines = lines_of(read_file(LOCKSTEP_SOURCE_DIR + file));
    for (int line = 1; line <= std::ssize(lines); ++line) {
      if (occurrences(lines[line - 1], "__syncthreads()") == 0) continue;
      stand_in::drop_barrier(file, line);
      EXPECT_FALSE(products_are_right()) << file << ":" << line;
      ++barriers;
    }
  }
  EXPECT_EQ(barriers, 3);
  stand_in::drop_barrier("", 0);
  EXPECT_TRUE(products_are_right());
}

}  // namespace
}  // namespace lockstep::testing
