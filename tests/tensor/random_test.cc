#include <algorithm>
#include <map>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

TEST(Random, AnyPartOfAStreamCanBeDrawnAlone) {
  const RandomStream stream{7, RandomUse::layer, 3, 2};
  for (const auto draw : {&RandomStream::uniform, &RandomStream::normal}) {
    Tensor whole = Tensor::empty({50});
    Tensor part = Tensor::empty({11});
    (stream.*draw)(whole, 0);
    for (std::int64_t first = 0; first < 20; ++first) {
      EXPECT_TRUE(equal((stream.*draw)(part, first), whole.slice(0, first, first + 11)));
    }
  }
}

TEST(Random, EveryFieldPicksAnotherStream) {
  Tensor base = Tensor::empty({8});
  Tensor other = Tensor::empty({8});
  RandomStream{}.uniform(base);
  for (const RandomStream stream : {RandomStream{.seed = 1}, RandomStream{.use = RandomUse::data},
                                    RandomStream{.step = 1}, RandomStream{.index = 1}}) {
    EXPECT_GT(min(abs(stream.uniform(other) - base)), 0);
  }
}

TEST(Random, DistributionsHaveTheirMoments) {
  Tensor x = Tensor::empty({200000});
  RandomStream{1}.uniform(x);
  EXPECT_GE(min(x), 0);
  EXPECT_LT(max(x), 1);
  EXPECT_NEAR(mean(x), 0.5, 0.003);
  EXPECT_NEAR(mean(x * x), 1.0 / 3, 0.003);
  RandomStream{1}.normal(x);
  EXPECT_NEAR(mean(x), 0, 0.01);
  EXPECT_NEAR(mean(x * x), 1, 0.015);
  EXPECT_NEAR(mean(x * x * x * x), 3, 0.1);
}

TEST(Random, AllPermutationsAreEquallyLikely) {
  std::map<std::vector<std::int64_t>, int> counts;
  std::vector<std::int64_t> order(3);
  for (std::uint64_t step = 0; step < 6000; ++step) {
    RandomStream{.step = step}.permute(order);
    ++counts[order];
  }
  EXPECT_EQ(counts.size(), 6);
  for (const auto& [permutation, count] : counts) {
    EXPECT_THAT(permutation, ::testing::UnorderedElementsAre(0, 1, 2));
    EXPECT_NEAR(count, 1000, 120);
  }
}

}  // namespace
}  // namespace lockstep::testing
