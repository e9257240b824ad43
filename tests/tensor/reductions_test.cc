#include <cmath>
#include <numeric>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

TEST(Reductions, OfEverything) {
  const Tensor x = Tensor::of({2, 2}, {1, -2, 2, 4});
  EXPECT_EQ(sum(x), 5);
  EXPECT_EQ(mean(x), 1.25);
  EXPECT_EQ(min(x), -2);
  EXPECT_EQ(max(x), 4);
  EXPECT_EQ(norm(x), 5);
  EXPECT_EQ(sum(x.select(1, 1)), 2);
}

TEST(Reductions, AlongEachAxis) {
  const Tensor x = Tensor::of({2, 2, 2}, {1, 8, 3, 4, 5, 6, 7, 2});
  EXPECT_THAT(values_of(sum(x, 0)), ElementsAre(6, 14, 10, 6));
  EXPECT_THAT(values_of(mean(x, 1)), ElementsAre(2, 6, 6, 4));
  EXPECT_THAT(values_of(max(x, -1)), ElementsAre(8, 4, 6, 7));
  EXPECT_THAT(values_of(min(x, 1)), ElementsAre(1, 4, 5, 2));
  EXPECT_THAT(values_of(argmax(x, 1)), ElementsAre(1, 0, 1, 0));
  EXPECT_THAT(values_of(argmax(x, 2)), ElementsAre(1, 1, 1, 0));
  EXPECT_THAT(values_of(sum(x.transpose(0, 2), 2)), ElementsAre(6, 10, 14, 6));
  EXPECT_THAT(values_of(argmax(Tensor::of({3}, {1, 5, 5}), 0)), ElementsAre(1));
}

TEST(Reductions, NormsOfRowsAndOfColumns) {
  const Tensor x = Tensor::of({2, 2}, {3, 4, 4, 0});
  Tensor out = Tensor::empty({2});
  EXPECT_THAT(values_of(norm(x, 1, out)), ElementsAre(5, 4));
  EXPECT_THAT(values_of(norm(x.slice(1, 0, 1), 0, out.slice(0, 0, 1))), ElementsAre(5));
  EXPECT_THAT(values_of(norm(x, 0, out)), ElementsAre(5, 4));
}

TEST(Reductions, IntoAStridedOrOverlappingOutput) {
  Tensor x = Tensor::of({2, 2}, {1, 2, 3, 4});
  sum(x, 0, x.select(0, 0));
  max(x, 1, x.slice(1, 0, 1));
  EXPECT_THAT(values_of(x), ElementsAre(6, 6, 4, 4));
  EXPECT_TRUE(refuses([&] { sum(x, 0, x); }, {"axis 0", "[2, 2]"}));
}

TEST(Reductions, NanPropagatesFromAnyPosition) {
  for (std::int64_t position = 0; position < 40; ++position) {
    Tensor x = random_tensor({40}, 1);
    x.at({position}) = std::nanf("");
    EXPECT_TRUE(std::isnan(min(x)) && std::isnan(max(x)));
    EXPECT_TRUE(std::isnan(max(x.reshape({8, 5}), 0).at({position % 5})));
    EXPECT_EQ(argmax(x, 0).at<std::int64_t>({}), position);
  }
}

TEST(Reductions, OfNoElements) {
  const Tensor none = Tensor::zeros({0, 2});
  EXPECT_EQ(sum(none), 0);
  EXPECT_THAT(values_of(sum(none, 0)), ElementsAre(0, 0));
  EXPECT_TRUE(std::isnan(mean(none)));
  EXPECT_TRUE(refuses([&] { max(none); }, {"no max", "[0, 2]"}));
  EXPECT_TRUE(refuses([&] { argmax(none, 0); }, {"[0, 2]"}));
}

TEST(Reductions, LongColumnsAreAccurate) {
  EXPECT_THAT(values_of(mean(Tensor::full({300000, 2}, 0.1), 0)), near({0.1, 0.1}, 2e-7));
  const Tensor wide = random_tensor({70, 515}, 1);
  EXPECT_THAT(values_of(sum(wide, 0)), near(values_of(sum(wide.transpose(), 1)), 2e-5));
}

TEST(Reductions, ALongSumIsAccurateAndDoesNotDependOnAlignment) {
  const Tensor x = abs(random_tensor({200003}, 2));
  const std::vector<double> exact = values_of(x);
  EXPECT_NEAR(sum(x) / std::accumulate(exact.begin(), exact.end(), 0.0), 1, 2e-7);
  Tensor room = Tensor::empty({x.elements() + 16});
  for (std::int64_t shift = 1; shift < 16; ++shift) {
    const View moved = copy(x, room.slice(0, shift, shift + x.elements()));
    EXPECT_EQ(sum(moved), sum(x));
    EXPECT_EQ(norm(moved), norm(x));
  }
}

}  // namespace
}  // namespace lockstep::testing
