#include <limits>

#include "tests/support/expect.h"
#include "tests/support/ulps.h"

namespace lockstep::testing {
namespace {

TEST(Math, EachFunctionIsWithinItsPromisedError) {
  for (const ElementaryFunction& function : elementary_functions)
    EXPECT_LE(function.worst_ulps(9973), function.promised_ulps) << function.name;
}

TEST(Math, SpecialValuesAreTheCLibrarys) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const ElementaryFunction& function : elementary_functions) {
    for (const float x : {0.0F, -0.0F, infinity, -infinity, std::nanf("")}) {
      const auto right = static_cast<float>(function.exact(x));
      const float ours = function.ours(x);
      EXPECT_TRUE(std::isnan(right) ? std::isnan(ours) : ours == right)
          << function.name << " of " << x;
    }
    for (const float x : {-0.3F, -2.5F, -40.0F}) {
      const auto right = static_cast<float>(function.exact(x));
      EXPECT_THAT(function.ours(x), ::testing::NanSensitiveFloatEq(right)) << function.name;
    }
  }
  EXPECT_EQ(math::exp(88.73F), infinity);
  EXPECT_EQ(math::exp(-87.34F), 0);
  EXPECT_TRUE(std::isnormal(math::exp(-87.33654F)));
}

TEST(Math, DoublesKeepTheirDigits) {
  for (int i = -1000; i < 1000; ++i) {
    EXPECT_NEAR(math::cos(i * 0.037), std::cos(i * 0.037), 4e-16);
    EXPECT_NEAR(math::sin(i * 0.037), std::sin(i * 0.037), 4e-16);
    EXPECT_NEAR(math::pow(0.999, i) / std::pow(0.999, i), 1, 1e-13);
  }
  EXPECT_EQ(math::pow(-2.0F, 3), -8);
  EXPECT_EQ(math::pow(0.0, 0), 1);
}

}  // namespace
}  // namespace lockstep::testing
