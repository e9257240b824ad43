#include <array>
#include <cmath>
#include <span>

#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

// What is written must be writable and must last; what is queued must last in any case.
static_assert(std::convertible_to<std::vector<float>&, Buffer>);
static_assert(std::convertible_to<std::span<float>, Buffer>);
static_assert(!std::convertible_to<const std::vector<float>&, Buffer>);
static_assert(!std::convertible_to<std::vector<float>, Buffer>);
static_assert(!std::convertible_to<int, Buffer>);
static_assert(!std::convertible_to<ConstBuffer, Buffer>);
static_assert(!std::convertible_to<std::vector<bool>&, ConstBuffer>);
static_assert(!std::convertible_to<std::vector<std::vector<float>>, Parts>);
static_assert(std::convertible_to<std::vector<float>, ConstBuffer>);
static_assert(std::convertible_to<const std::vector<float>&, Lasting<ConstBuffer>>);
static_assert(std::convertible_to<std::span<const float>, Lasting<ConstBuffer>>);
static_assert(std::convertible_to<std::vector<Buffer>, Lasting<Parts>>);
static_assert(!std::convertible_to<std::vector<float>, Lasting<ConstBuffer>>);
static_assert(!std::convertible_to<int, Lasting<ConstBuffer>>);
static_assert(!std::convertible_to<std::vector<std::vector<float>>, Lasting<ConstParts>>);
template <class Whole>
concept CanBeCut = requires { ConstParts::cut(std::declval<Whole>(), {}); };
static_assert(CanBeCut<const std::vector<float>&> && !CanBeCut<std::vector<float>>);
using MadeOnTheFly =
    std::ranges::transform_view<std::ranges::iota_view<int, int>, std::vector<float> (*)(int)>;
static_assert(!std::convertible_to<MadeOnTheFly, ConstParts>);
static_assert(std::movable<Pending> && !std::copyable<Pending>);

TEST(Buffer, TakesItsDtypeAndShapeFromWhatItWraps) {
  std::array<std::int64_t, 3> numbers{};
  const Buffer buffer = numbers;
  EXPECT_EQ(buffer.data(), numbers.data());
  EXPECT_EQ(buffer.dtype(), DType::int64);
  EXPECT_EQ(buffer.shape(), Shape{3});
  EXPECT_EQ(buffer.bytes(), 24);
  EXPECT_EQ(buffer.slice(1, 3).data(), &numbers[1]);

  double scalar = 0;
  EXPECT_EQ(Buffer(scalar).dtype(), DType::float64);
  std::string text = "abc";
  EXPECT_EQ(Buffer(text).dtype(), DType::uint8);
}

TEST(Buffer, RefusesAnotherDtypeAndBadSlices) {
  std::vector<float> x(4);
  EXPECT_TRUE(refuses([&] { Buffer(x).data<int>(); }, {"int32", "float32"}));
  EXPECT_TRUE(refuses([&] { Buffer(x).slice(2, 5); }, {"2 up to 5", "[4]"}));
  EXPECT_TRUE(refuses([&] { Parts::cut(x, {1, 2}); }, {"4 elements", "1, 2"}));
  EXPECT_TRUE(refuses([&] { Parts::cut(x, {5, -1}); }, {"5, -1"}));
}

TEST(Shape, CountsAndEdits) {
  const Shape shape{2, 3, 4};
  EXPECT_EQ(shape.elements(), 24);
  EXPECT_EQ(shape[-1], 4);
  EXPECT_EQ(shape.without(1), (Shape{2, 4}));
  EXPECT_EQ(shape.with(0, 0).elements(), 0);
  EXPECT_EQ(to_string(shape.with_leading(5)), "[5, 2, 3, 4]");
  EXPECT_EQ(Shape{}.elements(), 1);
}

TEST(Shape, RefusesWhatCannotExist) {
  EXPECT_TRUE(refuses([] { Shape({2, -1}); }, {"[2, -1]", "negative"}));
  EXPECT_TRUE(refuses([] { Shape({1, 1, 1, 1, 1, 1, 1}); }, {"more than 6"}));
  EXPECT_TRUE(refuses([] { Shape({1L << 40, 0, 1L << 40}); }, {"too many"}));
  EXPECT_TRUE(refuses([] { Shape({2})[1]; }, {"no axis 1"}));
}

TEST(HalfFloats, RoundToTheNearestEven) {
  EXPECT_EQ(Float16(1).bits, 0x3C00);
  EXPECT_EQ(static_cast<float>(Float16(2049)), 2048);
  EXPECT_EQ(static_cast<float>(Float16(2051)), 2052);
  EXPECT_TRUE(std::isinf(static_cast<float>(Float16(1e6F))));
  EXPECT_EQ(BFloat16(1).bits, 0x3F80);
  EXPECT_EQ(static_cast<float>(BFloat16(257)), 256);
  EXPECT_TRUE(std::isnan(static_cast<float>(BFloat16(std::nanf("")))));
}

TEST(Parts, ThereIsNoPartBeyondTheGroup) {
  std::vector<float> flat(4);
  EXPECT_EQ(Parts(flat).part(1, 2).data(), &flat[2]);
  EXPECT_TRUE(refuses([&] { Parts(flat).part(0, 0); }, {"no part 0"}));
  EXPECT_TRUE(refuses([&] { Parts::cut(flat, {1, 3}).part(2, 3); }, {"no part 2 among 2"}));
}

}  // namespace
}  // namespace lockstep::testing
