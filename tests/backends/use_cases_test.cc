// Five jobs that people tried with torch.distributed and got wrong. Here each works, or is named.
#include <malloc.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <numeric>

#include <lockstep/base/gpu.h>

#include "tests/backends/setups.h"
#include "tests/support/expect.h"
#include "tests/support/length.h"

namespace lockstep::testing {
namespace {

class UseCases : public ::testing::TestWithParam<std::string> {
 protected:
  static RunOptions options() { return {.job = {.backend = GetParam()}, .deadline = Seconds(250)}; }

  /// Ranks that share a single GPU take turns on it, and each needs about a second to start CUDA.
  static int scaled(int usual, int on_one_gpu) {
    return GetParam() == "nccl" && gpu_count() == 1 ? on_one_gpu : usual;
  }
};

INSTANTIATE_TEST_SUITE_P(Backends, UseCases, ::testing::ValuesIn(backends_under_test()),
                         [](const auto& test) { return test.param; });

TEST_P(UseCases, EveryRankPassesAnOutputListToGather) {
  on_ranks(
      4,
      [](Group& world) {
        const int square = world.rank() * world.rank();
        const bool is_root = world.rank() == 0;
        std::vector<std::vector<int>> list(4, {-1});
        world.gather(square, list, 0);
        EXPECT_EQ(list, is_root ? (decltype(list){{0}, {1}, {4}, {9}}) : decltype(list)(4, {-1}));

        int total = square;
        world.reduce(total, 0);
        EXPECT_EQ(total, is_root ? 14 : square);
        total = square;
        world.all_reduce(total);
        EXPECT_EQ(total, 14);
        std::vector<int> all(4);
        world.all_gather(square, all);
        EXPECT_THAT(all, ElementsAre(0, 1, 4, 9));
      },
      options());
}

TEST_P(UseCases, RanksPrintAndExitManyTimesWithAnyOfThemLate) {
  // In 28 rounds, each of the four ranks is late to start by each of seven delays.
  const std::string script = R"([ "$LOCKSTEP_RANK" != "$1" ] || sleep "$2"; exec "$0" hello)";
  for (int round = 0, rounds = scaled(wants_long_runs() ? 200 : 28, 4); round < rounds; ++round) {
    const ProgramResult result =
        Program({built("bin/lockstep-run"), "-n", "4", "--backend", GetParam(), "sh", "-c", script,
                 built("tests/sample_program"), std::to_string(round % 4),
                 "0.0" + std::to_string(round % 7)})
            .wait();
    ASSERT_EQ(result.status, 0) << "round " << round << ": " << result.err;
    ASSERT_EQ(without_sharing_notice(result.err), "");
    ASSERT_THAT(lines_of(result.out),
                ::testing::UnorderedElementsAre("rank 0 of 4", "rank 1 of 4", "rank 2 of 4",
                                                "rank 3 of 4"));
  }
}

TEST_P(UseCases, TwoRanksTalkAfterTheOthersHaveExited) {
  on_ranks(
      4,
      [](Group& world, Store& store) {
        if (world.rank() == 0 || world.rank() == 3) {
          store.set(std::to_string(world.rank()), std::to_string(getpid()));
          return;
        }
        for (const char* rank : {"0", "3"}) {
          const std::filesystem::path process = "/proc/" + store.get(rank);
          while (std::filesystem::exists(process)) sleep_for(0.01);
        }
        std::vector<std::int64_t> doubled(1 << 21);
        std::iota(doubled.begin(), doubled.end(), std::int64_t{1} << 40);
        for (std::int64_t& value : doubled) value *= 2;
        std::vector<std::int64_t> received(doubled.size());
        world.rank() == 1 ? world.send(doubled, 2) : world.recv(received, 1);
        EXPECT_TRUE(world.rank() == 1 || received == doubled);
        world.subgroup({2, 1}).barrier();
      },
      options());
}

TEST_P(UseCases, AMasterGathersSumsAndBroadcasts) {
  on_ranks(
      3,
      [](Group& world) {
        std::vector<float> x(2, static_cast<float>(world.rank()));
        std::vector<std::vector<float>> gathered(3, x);
        world.gather(x, gathered, 0);
        for (int i = 0; i < 2; ++i) x[i] = gathered[0][i] + gathered[1][i] + gathered[2][i];
        world.broadcast(x, 0);
        EXPECT_THAT(x, Each(3));
      },
      options());
}

TEST_P(UseCases, AMastersListThatNamesOneBufferThriceIsWhatEveryRankReports) {
  const JobOutcome outcome = run_job(
      3,
      [](Group& world) {
        float slot = 0;
        world.gather(static_cast<float>(world.rank()), {slot, slot, slot}, 0);
      },
      options());
  EXPECT_TRUE(
      is_error(outcome.failure, ErrorKind::argument, {"rank 0: gather at use_cases_test.cc:"}));
  for (const RankOutcome& rank : outcome.ranks)
    EXPECT_TRUE(
        is_error(rank.error, ErrorKind::argument, {"slots 0, 1, 2 of the output share memory"}));
}

TEST_P(UseCases, EachRankAsksForItsOwnGroupOnEveryPassAndNothingLeaks) {
  on_ranks(
      4,
      [](Group& world) {
        const auto descriptors = [] {
          return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
        };
        const int first = world.rank() / 2 * 2;
        const std::vector<float> input(12, static_cast<float>(world.rank()));
        std::vector<float> gathered(24);
        const auto forward = [&](int passes) {
          for (int pass = 0; pass < passes; ++pass) {
            world.subgroup({first, first + 1})
                .all_gather(ConstBuffer(input.data(), DType::float32, {4, 3}),
                            Buffer(gathered.data(), DType::float32, {8, 3}));
          }
        };
        forward(100);
        const auto descriptors_before = descriptors();
        const std::size_t heap_before = mallinfo2().uordblks;
        forward(scaled(10000, 500));
        EXPECT_EQ(descriptors(), descriptors_before);
        EXPECT_LT(mallinfo2().uordblks, heap_before + 40000);  // Under 4 bytes a pass.
        EXPECT_EQ(gathered.front(), first);
        EXPECT_EQ(gathered.back(), first + 1);
        world.barrier();  // A rank that left would close descriptors that others are counting.
      },
      options());
}

TEST_P(UseCases, SixtyFourRanksStartAllReduceAndExit) {
  on_ranks(
      scaled(64, 8),
      [](Group& world) {
        int total = world.rank();
        world.all_reduce(total);
        EXPECT_EQ(total, (world.size() - 1) * world.size() / 2);
      },
      options());
}

}  // namespace
}  // namespace lockstep::testing
