#include "comm/control/diagnosis.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

/// Rank 0 waits for a message from rank 1, which first needs one from rank 2.
class SlowChain : public ::testing::Test {
 protected:
  using Position = detail::Position;

  static Position waiting(int rank, std::uint64_t calls = 1) {
    const auto lane = static_cast<std::uint64_t>(rank);
    const detail::OpenCall call{
        .condition = detail::Condition::slow,
        .waited = 10,
        .text = {.serial = calls},
        .meetings = {{.lane = lane, .number = calls, .members = {rank + 1, rank}}}};
    return {detail::Presence::waiting, {call}, {{lane, calls}}};
  }

  static Position running(std::uint64_t calls) {
    return {.presence = detail::Presence::busy, .latest = {.serial = calls}};
  }

  std::string warning_at(double seconds, const detail::Positions& positions) {
    return watch_.review(positions, Seconds(seconds)).value_or("");
  }

  void SetUp() override {
    EXPECT_TRUE(says(warning_at(10, {waiting(0), waiting(1), running(0)}), {"rank 2 is slow"}));
  }

 private:
  detail::DelayWatch watch_;
};

TEST_F(SlowChain, ARankThatMakesOtherCallsMeanwhileIsNamedOnce) {
  for (std::uint64_t calls = 1; calls < 30; ++calls)
    EXPECT_EQ(warning_at(10 + static_cast<double>(calls), {waiting(0), waiting(1), running(calls)}),
              "");
}

TEST_F(SlowChain, ARankThatWasJustFreedIsNamedOnlyIfItIsSlowToo) {
  const detail::Positions freed{waiting(0), running(1), running(1)};
  EXPECT_EQ(warning_at(15, freed), "");
  EXPECT_EQ(warning_at(24, freed), "");
  EXPECT_TRUE(says(warning_at(25, freed), {"rank 1 is slow"}));
  EXPECT_EQ(warning_at(60, freed), "");
}

TEST_F(SlowChain, AnotherWaitGetsAnotherWarning) {
  EXPECT_TRUE(says(warning_at(30, {waiting(0, 2), waiting(1, 3), running(1)}), {"rank 2 is slow"}));
}

}  // namespace
}  // namespace lockstep::testing
