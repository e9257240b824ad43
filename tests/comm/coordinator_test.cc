// The coordinator's decisions in races that real processes cannot be made to run on cue.
#include "comm/control/coordinator.h"

#include "base/wire.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

using detail::Condition;
using detail::Hello;
using detail::Position;
using detail::Presence;

template <int WorldSize>
class CoordinatorOf : public ::testing::Test {
 protected:
  static Hello hello(int rank, const std::string& backend = "gloo") {
    return {.rank = rank,
            .world_size = WorldSize,
            .backend = backend,
            .host = "node" + std::to_string(rank),
            .pid = 100 + rank,
            .heartbeat_limit = 30,
            .start_timeout = 60};
  }

  /// Rank `rank`, in its `calls`-th call, waits for a message from the other.
  static Position receiving(int rank, std::uint64_t calls) {
    const auto lane = static_cast<std::uint64_t>(rank);
    const detail::OpenCall call{
        .condition = Condition::stalled,
        .is_awaited = true,
        .text = {.serial = calls, .name = "recv"},
        .meetings = {{.lane = lane, .number = 1, .members = {1 - rank, rank}, .is_message = true}}};
    return {Presence::waiting, {call}, {{lane, 1}}};
  }

  void start() {
    for (int rank = 0; rank < WorldSize; ++rank) coordinator.admit(hello(rank));
    coordinator.start_if_complete();
  }

  /// For the first ranks, in order.
  void answer(const auto&... positions) {
    const std::uint64_t survey = latest_survey;
    int rank = 0;
    for (const Position& position : {positions...})
      coordinator.receive(rank++, detail::Answer{survey, position});
  }

  std::uint64_t latest_survey = 0;
  std::optional<Error> failure;
  detail::Coordinator coordinator{
      {.world_size = WorldSize, .supervised = true},
      {.send =
           [this](int, const detail::Message& message) {
             if (const auto* probe = std::get_if<detail::Probe>(&message))
               latest_survey = probe->survey;
           },
       .failed = [this](const detail::Failure& cause) { failure = cause.error(); },
       .warn = [](const std::string&) {}}};
};

using CoordinatorOfTwo = CoordinatorOf<2>;

TEST_F(CoordinatorOfTwo, ACycleCountsOnlyIfASecondLookFindsItUnchanged) {
  start();
  coordinator.receive(0, detail::Alarm{});
  answer(receiving(0, 1), receiving(1, 1));
  EXPECT_FALSE(failure);
  answer(receiving(0, 2), receiving(1, 1));
  EXPECT_FALSE(failure);
  answer(receiving(0, 2), receiving(1, 1));
  EXPECT_TRUE(is_error(failure, ErrorKind::deadlock, {}));
}

TEST_F(CoordinatorOfTwo, ARankThatHasPassedAMeetingIsNotWaitedFor) {
  start();
  Position ahead = receiving(1, 2);
  ahead.counts.push_back({0, 1});  // It has sent what rank 0 is still receiving.
  for (int look = 0; look < 3; ++look) {
    coordinator.receive(0, detail::Alarm{});
    answer(receiving(0, 1), ahead);
  }
  EXPECT_FALSE(failure);
}

TEST_F(CoordinatorOfTwo, AClosedConnectionWaitsForTheLaunchersBetterExplanation) {
  start();
  coordinator.disconnected(1);
  coordinator.tick(Seconds(0.5));
  EXPECT_FALSE(failure);
  coordinator.exited(1, SIGBUS);
  EXPECT_TRUE(is_error(failure, ErrorKind::killed, {"rank 1 (pid 101 on node1)", "SIGBUS"}));
}

TEST_F(CoordinatorOfTwo, ARankThatJoinsButCannotConnectIsNamedAtTheStartTimeout) {
  start();
  coordinator.receive(0, detail::Ready{});
  for (int second = 0; second < 60; ++second) {
    EXPECT_FALSE(failure);
    for (const int rank : {0, 1}) coordinator.receive(rank, detail::Heartbeat{});
    coordinator.tick(Seconds(1));
  }
  EXPECT_TRUE(
      is_error(failure, ErrorKind::startup, {"rank 1 could not connect", "60 s", "firewall"}));
}

TEST_F(CoordinatorOfTwo, RanksThatDisagreeOnTheBackendAreRefused) {
  coordinator.admit(hello(0));
  EXPECT_TRUE(std::holds_alternative<detail::Failure>(coordinator.admit(hello(1, "nccl"))));
  EXPECT_TRUE(is_error(failure, ErrorKind::startup,
                       {"pid 101 on node1) says nccl", "pid 100 on node0) says gloo"}));
}

/// Ranks 0 and 1 differ in a collective, and rank 2 is the third member.
class MismatchOfThree : public CoordinatorOf<3> {
 protected:
  static Position calling(std::uint64_t signature) {
    const detail::OpenCall call{
        .condition = Condition::stalled,
        .meetings = {{.lane = 9, .number = 1, .signature = signature, .members = {0, 1, 2}}}};
    return {Presence::waiting, {call}, {{9, 1}}};
  }

  void SetUp() override { start(); }

  void survey(const auto&... third) {
    coordinator.receive(0, detail::Alarm{});
    answer(calling(7), calling(8), third...);
  }

  void expect_blamed(const std::vector<int>& ranks) const {
    ASSERT_TRUE(is_error(failure, ErrorKind::mismatch, {}));
    EXPECT_EQ(failure.value_or(Error(ErrorKind::mismatch, "")).ranks(), ranks);
  }
};

TEST_F(MismatchOfThree, AMemberThatComesSoonDecidesTheMajority) {
  survey(Position{Presence::waiting,
                  {{.condition = Condition::stalled}}});  // It is about to leave a slow call.
  coordinator.tick(Seconds(0.9));
  survey(Position{Presence::busy});
  EXPECT_FALSE(failure);
  survey(calling(7));
  expect_blamed({1});
}

TEST_F(MismatchOfThree, AMemberThatStaysAwayDelaysItByASecondAndMakesItNoDeadlock) {
  const detail::OpenCall call{.condition = Condition::overdue,
                              .meetings = {{.lane = 2, .number = 1, .members = {0, 2}}}};
  const Position waits_for_rank_0{Presence::waiting, {call}, {{2, 1}}};
  for (int look = 0; look < 2; ++look) {
    survey(waits_for_rank_0);
    EXPECT_FALSE(failure);
    coordinator.tick(Seconds(0.5));
  }
  survey(waits_for_rank_0);
  expect_blamed({0, 1});
}

TEST_F(MismatchOfThree, AMemberThatHasFinishedIsNotWaitedFor) {
  survey(Position{Presence::finished});
  expect_blamed({0, 1});
}

TEST_F(MismatchOfThree, AFrozenMemberIsWaitedForOnlyOnce) {
  survey();
  coordinator.tick(Seconds(1.5));
  expect_blamed({0, 1});
}

TEST(Wire, EveryTruncationOfAMessageIsMalformedAndNoDamageCrashes) {
  const Position position{
      .calls = {{.text = {.full = "barrier()"}, .meetings = {{.members = {0, 1}}}}},
      .counts = {{1, 2}}};
  const std::string good = detail::encode_message(detail::Answer{7, position});
  EXPECT_EQ(detail::encode_message(detail::decode_message(good)), good);
  EXPECT_THROW(detail::decode_message(good + "x"), detail::wire::Malformed);
  int refused = 0;
  for (std::size_t at = 0; at < good.size(); ++at) {
    EXPECT_THROW(detail::decode_message(good.substr(0, at)), detail::wire::Malformed);
    std::string damaged = good;
    damaged[at] = '\xFF';
    try {
      detail::decode_message(damaged);
    } catch (const detail::wire::Malformed&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 40);  // The kind, and every byte of every count.
}

}  // namespace
}  // namespace lockstep::testing
