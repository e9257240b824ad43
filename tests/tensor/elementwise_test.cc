#include <cmath>
#include <set>

#include <rapidcheck.h>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

TEST(Elementwise, OperatorsAndFunctions) {
  const Tensor a = Tensor::of({2}, {1, 4});
  const Tensor b = Tensor::of({2}, {2, -8});
  EXPECT_THAT(values_of(a + b), ElementsAre(3, -4));
  EXPECT_THAT(values_of(a - b), ElementsAre(-1, 12));
  EXPECT_THAT(values_of(a * b), ElementsAre(2, -32));
  EXPECT_THAT(values_of(a / b), ElementsAre(0.5, -0.5));
  EXPECT_THAT(values_of((a + 1) * 4 / 2 - 3), ElementsAre(1, 7));
  EXPECT_THAT(values_of(1 + 2 * (10 - 8 / a)), ElementsAre(5, 17));
  EXPECT_THAT(values_of(abs(-b)), ElementsAre(2, 8));
  EXPECT_THAT(values_of(sqrt(a)), ElementsAre(1, 2));
  EXPECT_THAT(values_of(exp(a)), near({std::exp(1), std::exp(4)}, 1e-5));
  EXPECT_THAT(values_of(log(a)), near({0, std::log(4)}, 1e-6));
  EXPECT_THAT(values_of(tanh(a)), near({std::tanh(1), std::tanh(4)}, 1e-6));
}

TEST(Elementwise, InPlaceOperators) {
  const Tensor b = Tensor::of({2}, {2, 4});
  Tensor x = Tensor::of({2}, {1, 2});
  x += b;
  x *= x;
  x -= b;
  x /= b;
  EXPECT_THAT(values_of(x), ElementsAre(3.5, 8));
  x *= 4;
  x += 3;
  x -= 1;
  x /= 2;
  EXPECT_THAT(values_of(x), ElementsAre(8, 17));
}

TEST(Elementwise, AShapeErrorQuotesBothShapes) {
  Tensor a = Tensor::zeros({2, 3});
  Tensor b = Tensor::zeros({4, 1, 2});
  EXPECT_TRUE(refuses([&] { a + b; }, {"[2, 3]", "[4, 1, 2]"}));
  EXPECT_TRUE(refuses([&] { a += b; }, {"[2, 3]", "[4, 1, 2]"}));
  EXPECT_TRUE(refuses([&] { for_each([](float&, float&) {}, a.view(), b.view()); },
                      {"[2, 3]", "[4, 1, 2]"}));
  EXPECT_TRUE(refuses([&] { a + cast(a, DType::int64); }, {"float32", "int64"}));
}

TEST(Elementwise, APartialOverlapIsRefusedButInterleavedColumnsAreNot) {
  Tensor x = Tensor::of({2, 2}, {1, 2, 3, 4});
  const View flat = x.reshape({4});
  EXPECT_TRUE(
      refuses([&] { copy(flat.slice(0, 0, 3), flat.slice(0, 1, 4)); }, {"partly overlaps"}));
  EXPECT_TRUE(refuses([&] { x += x.transpose(); }, {"partly overlaps"}));
  EXPECT_TRUE(refuses([&] { x -= x.select(0, 0); }, {"partly overlaps"}));
  x.select(1, 0) += x.select(1, 1);
  EXPECT_THAT(values_of(x), ElementsAre(3, 2, 7, 4));
}

TEST(Elementwise, TheStridesTellExactlyWhetherTwoViewsOverlap) {
  Tensor numbered = Tensor::empty({60});
  for (int i = 0; i < 60; ++i) fill(numbered.select(0, i), i);
  EXPECT_PROPERTY([&] {
    const auto up_to = [](std::int64_t most) {
      return *rc::gen::inRange<std::int64_t>(0, most + 1);
    };
    const auto any_part = [&] {
      ConstView part = numbered.reshape(*rc::gen::element(Shape{3, 4, 5}, Shape{5, 2, 6}));
      for (int axis = 0; axis < 3; ++axis) {
        const std::int64_t length = part.shape()[axis];
        part = part.slice(axis, up_to(length / 2), length - up_to((length - 1) / 2), 1 + up_to(2));
      }
      return part.transpose(0, static_cast<int>(up_to(2)));
    };
    const ConstView a = any_part();
    const ConstView b = any_part();
    std::set<double> both;
    for (const ConstView& part : {a, b})
      std::ranges::copy(values_of(part), std::inserter(both, both.end()));
    RC_ASSERT(share_memory(a, b) == (std::ssize(both) < a.elements() + b.elements()));
  });
}

// Listing the elements of these would take terabytes.
TEST(Elementwise, AnOverlapIsSettledWithoutVisitingTheElements) {
  const Tensor x = Tensor::ones({6, 32});
  const ConstView many = x.view().broadcast_to({1'000'000, 1'000'000, 6, 32});
  EXPECT_FALSE(share_memory(many.slice(3, 0, 16), many.slice(3, 16, 32)));
  EXPECT_TRUE(share_memory(many.slice(3, 0, 17), many.slice(3, 16, 32)));
}

TEST(Elementwise, BroadcastingOverAnyLayoutMatchesIndexing) {
  EXPECT_PROPERTY([] {
    const auto length = [] { return *rc::gen::inRange<std::int64_t>(0, 6); };
    const Shape shape{length(), length(), length()};
    const auto maybe_one = [&](int axis) { return *rc::gen::arbitrary<bool>() ? 1 : shape[axis]; };
    const Tensor stored = random_tensor({shape[2] + 1, shape[1], shape[0]}, 1);
    const ConstView a = stored.transpose(0, 2).slice(2, 1, shape[2] + 1);
    const Tensor b = random_tensor({maybe_one(1), maybe_one(2)}, 2);
    const Tensor difference = a - b;
    RC_ASSERT(difference.shape() == shape);
    for (std::int64_t n = 0; n < shape.elements(); ++n) {
      const std::int64_t k = n % shape[2];
      const std::int64_t j = n / shape[2] % shape[1];
      const std::int64_t i = n / shape[2] / shape[1];
      RC_ASSERT(difference.at({i, j, k}) ==
                stored.at({k + 1, j, i}) - b.at({j % b.shape()[0], k % b.shape()[1]}));
    }
  });
}

TEST(Elementwise, AResultDoesNotDependOnTheElementsPosition) {
  const Tensor x = abs(random_tensor({67}, 3));
  const Tensor whole = sqrt(exp(x)) / x;
  for (std::int64_t begin = 1; begin < 20; ++begin) {
    const ConstView part = x.slice(0, begin, 67);
    EXPECT_TRUE(equal(sqrt(exp(part)) / part, whole.slice(0, begin, 67)));
  }
}

}  // namespace
}  // namespace lockstep::testing
