#include <cmath>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

static_assert(std::movable<Tensor> && !std::copyable<Tensor>);
static_assert(!std::convertible_to<const Tensor&, View> && !std::convertible_to<ConstView, View>);
static_assert(!std::convertible_to<Tensor, Buffer> && !std::convertible_to<ConstView, Buffer>);
static_assert(!std::convertible_to<Tensor, Lasting<ConstBuffer>>);
static_assert(std::convertible_to<View, Lasting<Buffer>>);

static_assert(std::convertible_to<const Tensor&, LastingView> &&
              !std::convertible_to<Tensor, LastingView>);
static_assert(std::is_assignable_v<View&, View> && !std::is_assignable_v<View, View>);
template <class Owner>
concept CanBeViewed = requires { std::declval<Owner>().transpose(); };
static_assert(CanBeViewed<Tensor&> && !CanBeViewed<Tensor>);

Tensor counting(const Shape& shape) { return Tensor::of(shape, Tensor::arange(shape.elements())); }

TEST(Tensor, HoldsAndConvertsEveryDtype) {
  for (const DType dtype : {DType::uint8, DType::int8, DType::int32, DType::int64, DType::float16,
                            DType::bfloat16, DType::float32, DType::float64}) {
    const Tensor x = Tensor::of({2, 2}, {1, 2, 3, 100}, dtype);
    EXPECT_EQ(x.dtype(), dtype);
    EXPECT_THAT(values_of(x.transpose()), ElementsAre(1, 3, 2, 100));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(x.view().data()) % Tensor::alignment, 0);
  }
  const std::vector<std::int64_t> exact{(1L << 60) + 1};
  EXPECT_EQ(Tensor::of({1}, exact).clone().at<std::int64_t>({0}), exact[0]);
  EXPECT_THAT(values_of(cast(Tensor::of({2}, {2.9, -2.9}), DType::int32)), ElementsAre(2, -2));
}

TEST(Tensor, RefusesAConversionThatWouldLoseTheValue) {
  EXPECT_TRUE(refuses([] { Tensor::full({1}, 256, DType::uint8); }, {"256", "uint8"}));
  EXPECT_TRUE(refuses([] { Tensor::full({1}, std::nan(""), DType::int64); }, {"nan", "int64"}));
  EXPECT_TRUE(refuses([] { Tensor::full({1}, 0x1p63, DType::int64); }, {"int64"}));
  EXPECT_TRUE(
      refuses([] { cast(Tensor::full({1}, -1, DType::int32), DType::uint8); }, {"-1", "uint8"}));
  EXPECT_TRUE(refuses([] { Tensor::of({2, 2}, {1, 2, 3}); }, {"[2, 2]", "got 3"}));
}

TEST(Tensor, ViewsShareElementsAndClonesDoNot) {
  Tensor x = counting({2, 3});
  const Tensor copy = x.clone();
  const View column = x.select(1, 2);
  const Tensor moved = std::move(x);
  fill(column, -1);
  EXPECT_THAT(values_of(moved), ElementsAre(0, 1, -1, 3, 4, -1));
  EXPECT_THAT(values_of(copy), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Tensor, SlicesCompose) {
  const Tensor x = counting({2, 3, 4});
  const ConstView corner = x.slice(1, 1, 3).slice(-1, 2, 4).select(0, 1);
  EXPECT_EQ(corner.shape(), (Shape{2, 2}));
  EXPECT_FALSE(corner.packed());
  EXPECT_THAT(values_of(corner), ElementsAre(18, 19, 22, 23));
  EXPECT_EQ(x.transpose(0, 2).at({3, 1, 0}), 7);
  EXPECT_EQ(x.reshape({6, 4}).at({5, 3}), 23);
  EXPECT_EQ(x.slice(1, 3, 3).elements(), 0);
  EXPECT_THAT(values_of(x.select(0, 0).select(0, 0).slice(0, 1, 3).broadcast_to({2, 2})),
              ElementsAre(1, 2, 1, 2));
}

TEST(Tensor, RefusesWhatIsOutOfRange) {
  const Tensor x = counting({2, 3});
  EXPECT_TRUE(refuses([&] { x.at({2, 0}); }, {"[2, 3]", "[2, 0]"}));
  EXPECT_TRUE(refuses([&] { x.at({1}); }, {"[2, 3]", "[1]"}));
  EXPECT_TRUE(refuses([&] { x.at<int>({0, 0}); }, {"int32", "float32"}));
  EXPECT_TRUE(refuses([&] { x.slice(1, 2, 4); }, {"2 up to 4", "[2, 3]"}));
  EXPECT_TRUE(refuses([&] { x.select(0, -1); }, {"-1", "[2, 3]"}));
  EXPECT_TRUE(refuses([&] { x.reshape({4, 2}); }, {"[2, 3]", "[4, 2]"}));
  EXPECT_TRUE(refuses([&] { x.transpose().reshape({6}); }, {"not packed"}));
}

TEST(Tensor, ConcatenatesAlongAnyAxis) {
  const Tensor a = counting({2, 2});
  const Tensor b = Tensor::of({2, 1}, {8, 9});
  EXPECT_TRUE(equal(concatenate({a, b}, -1), Tensor::of({2, 3}, {0, 1, 8, 2, 3, 9})));
  EXPECT_TRUE(equal(concatenate({a, a.slice(0, 0, 0), b.transpose()}),
                    Tensor::of({3, 2}, {0, 1, 2, 3, 8, 9})));
  EXPECT_TRUE(refuses([&] { concatenate({a, b}, 0); }, {"[2, 2]", "[2, 1]", "axis 0"}));
  EXPECT_TRUE(refuses([&] { concatenate({a, cast(a, DType::int32)}); }, {"float32", "int32"}));
}

TEST(Tensor, TakesRowsAndEncodesClasses) {
  const Tensor indices = Tensor::of({3}, {2, 0, 2}, DType::int64);
  const Tensor bytes = cast(counting({3, 2}), DType::uint8);
  Tensor out = Tensor::empty({3, 2});
  EXPECT_THAT(values_of(take_rows(bytes, indices, out)), ElementsAre(4, 5, 0, 1, 4, 5));
  const Tensor columns = counting({2, 3});
  EXPECT_THAT(values_of(take_rows(columns.transpose(), indices, out)),
              ElementsAre(2, 5, 0, 3, 2, 5));
  EXPECT_TRUE(refuses([&] { take_rows(bytes.slice(0, 0, 2), indices, out); }, {"row 2"}));
  EXPECT_TRUE(refuses([&] { one_hot(indices, out); }, {"class 2"}));
  Tensor wide = Tensor::empty({3, 3});
  EXPECT_THAT(values_of(one_hot(indices, wide)), ElementsAre(0, 0, 1, 1, 0, 0, 0, 0, 1));
}

TEST(Tensor, EqualityLooksAtDtypeShapeAndValues) {
  const Tensor x = counting({2, 2});
  EXPECT_TRUE(equal(x, x.clone()));
  EXPECT_FALSE(equal(x, x.transpose()));
  EXPECT_FALSE(equal(x, x.reshape({4})));
  EXPECT_FALSE(equal(x, cast(x, DType::float64)));
}

TEST(Tensor, PrintsAlignedRowsAndAbridgesLargeArrays) {
  EXPECT_EQ(to_string(Tensor::of({2, 2}, {1, -2.5, 30, 4})), "[[   1, -2.5],\n [  30,    4]]");
  EXPECT_EQ(to_string(Tensor::arange(2000, DType::int64)),
            "[   0,    1,    2, ..., 1997, 1998, 1999]");
  EXPECT_EQ(to_string(counting({2, 1, 2})), "[[[0, 1]],\n\n [[2, 3]]]");
  EXPECT_EQ(to_string(Tensor::full({}, 7, DType::uint8)), "7");
  EXPECT_EQ(to_string(Tensor()), "[]");
}

LOCKSTEP_TEST(Tensor, GoesIntoCollectivesUnlessItIsStrided, 2) {
  Tensor x = Tensor::full({2, 2}, world.rank() + 1);
  world.all_reduce(x.select(0, 0));
  EXPECT_THAT(values_of(x), ElementsAre(3, 3, world.rank() + 1, world.rank() + 1));
  EXPECT_TRUE(refuses([&] { world.all_reduce(x.select(1, 0)); }, {"not packed"}));

  std::vector<Tensor> list;
  list.push_back(Tensor::zeros({2}));
  list.push_back(Tensor::zeros({2}));
  world.all_gather(x.select(0, 1), list);
  EXPECT_THAT(values_of(concatenate({list[0], list[1]})), ElementsAre(1, 1, 2, 2));
}

}  // namespace
}  // namespace lockstep::testing
