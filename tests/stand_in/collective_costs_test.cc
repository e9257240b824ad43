// What a collective of the nccl backend costs the CPU: threads, events and writes to sockets.
#include <sys/resource.h>

#include <filesystem>

#include <lockstep/lockstep.h>

#include "base/os/cores.h"
#include "tests/stand_in/stand_in.h"
#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

std::ptrdiff_t count_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

/// Whether this thread writes to a socket, or to any other file, during a warm all-reduce.
bool a_sum_writes(const Group& group) {
  const auto writes = [] {
    const std::string counts = read_file("/proc/thread-self/io");
    return std::stoll(counts.substr(counts.find(' ', counts.find("syscw:"))));
  };
  Tensor x = Tensor::ones({1}, Device::cuda);
  group.all_reduce(x);
  group.all_reduce(x);  // It takes a new path, and UBSan writes to a pipe for each new type.
  const auto before = writes();
  group.all_reduce(x);
  const bool wrote = writes() > before;
  EXPECT_EQ(sum(x), group.size() * group.size() * group.size());
  return wrote;
}

const RunOptions on_nccl{.job = {.backend = "nccl"}};

TEST(Signatures, GoThroughSocketsOnlyInAGroupThatSpansHosts) {
  if (!std::filesystem::exists("/proc/thread-self/io")) GTEST_SKIP() << "needs I/O accounting";
  on_ranks(3, [](Group& world) { EXPECT_FALSE(a_sum_writes(world)); }, on_nccl);
  setenv("LOCKSTEP_PRETEND_HOSTS", "abab", 1);
  on_ranks(
      4,
      [](Group& world) {
        EXPECT_TRUE(a_sum_writes(world));
        EXPECT_FALSE(a_sum_writes(world.split(world.rank() % 2, -world.rank())));
      },
      on_nccl);
  unsetenv("LOCKSTEP_PRETEND_HOSTS");
}

TEST(Signatures, ADeadlockIsNamedThoughOneRankWaitsInSharedMemoryAndTheOthersOnGloo) {
  setenv("LOCKSTEP_PRETEND_HOSTS", "aab", 1);
  const JobOutcome outcome = run_job(
      3,
      [](Group& world) {
        const Group pair = world.subgroup({0, 1});
        (world.rank() == 0 ? pair : world).barrier();
      },
      on_nccl);
  unsetenv("LOCKSTEP_PRETEND_HOSTS");
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::deadlock, {"barrier() on group"}));
  for (const RankOutcome& rank : outcome.ranks)
    EXPECT_TRUE(is_error(rank.error, ErrorKind::deadlock, {}));
}

/// Shared memory counts as a file.
void limit_file_size(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  setrlimit(RLIMIT_FSIZE, &limit);
}

TEST(Signatures, WithoutSharedMemoryGlooComparesThemAndOneRankSaysSo) {
  limit_file_size(100'000);
  const JobOutcome outcome = run_job(
      2,
      [](Group& world) {
        limit_file_size(RLIM_INFINITY);  // The stand-in's NCCL needs shared memory too.
        Tensor x = Tensor::ones({2}, Device::cuda);
        world.all_reduce(x);
        EXPECT_EQ(sum(x), 4);
        world.all_reduce(x.slice(0, world.rank(), 2));
      },
      on_nccl);
  limit_file_size(RLIM_INFINITY);
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::mismatch, {"float32[2]", "float32[1]"}));
  EXPECT_TRUE(says(outcome.ranks[0].err, {"over Gloo", "MiB of shared memory"}));
  EXPECT_EQ(outcome.ranks[1].err, "");
}

TEST(CollectiveCosts, ABlockingCallRunsOnTheCallersThreadAndPinsNothing) {
  const std::vector<int> cores = detail::allowed_cores();
  on_ranks(
      2,
      [&](Group& world) {
        Tensor x = Tensor::ones({1}, Device::cuda);
        const std::ptrdiff_t threads = count_threads();
        world.all_reduce(x);
        EXPECT_LE(count_threads(), threads + 1);  // The first call starts the watchdog.
        EXPECT_EQ(detail::allowed_cores(), cores);
      },
      on_nccl);
}

TEST(CollectiveCosts, AGroupOfOneNeedsNoThreadAndUsesTheGpuOnlyToCopyOnIt) {
  on_ranks(
      2,
      [](Group& world) {
        const Group alone = world.subgroup({world.rank()});
        Tensor x = Tensor::ones({2}, Device::cuda);
        Tensor y = Tensor::zeros({2}, Device::cuda);
        const std::ptrdiff_t threads = count_threads();
        const auto gpu_calls = [] {
          return stand_in::calls_of("cudaEventRecord") + stand_in::calls_of("cudaStreamWaitEvent") +
                 stand_in::calls_of("cudaStreamQuery") + stand_in::counts().launches;
        };
        const int before = gpu_calls();
        alone.all_reduce(x, ReduceOp::mean);
        alone.all_gather(x, x);
        alone.broadcast(x, 0);
        int on_host = 0;
        alone.all_gather(7, on_host);
        EXPECT_EQ(on_host, 7);
        EXPECT_EQ(gpu_calls(), before);

        alone.all_gather_async(x, y).wait();
        EXPECT_THAT(values_of(y), Each(1));
        EXPECT_LE(count_threads(), threads);
      },
      on_nccl);
}

}  // namespace
}  // namespace lockstep::testing
