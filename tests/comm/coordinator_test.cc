// The coordinator's decisions in races that real processes cannot be made to run on cue.
#include "comm/control/coordinator.h"

#include "base/wire.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

using detail::Condition;
using detail::Hello;
using detail::Position;

class CoordinatorOfTwo : public ::testing::Test {
 protected:
  static Hello hello(int rank, const std::string& backend = "gloo") {
    return {.rank = rank,
            .world_size = 2,
            .backend = backend,
            .host = "node" + std::to_string(rank),
            .pid = 100 + rank,
            .heartbeat_limit = 30,
            .start_timeout = 60};
  }

  /// Rank `rank`, in its `calls`-th call, waits for a message from the other.
  static Position receiving(int rank, std::uint64_t calls) {
    const auto lane = static_cast<std::uint64_t>(rank);
    return {
        .condition = Condition::stalled,
        .calls = calls,
        .call = {.name = "recv"},
        .meetings = {{.lane = lane, .number = 1, .members = {1 - rank, rank}, .is_message = true}},
        .counts = {{lane, 1}}};
  }

  void start() {
    for (const int rank : {0, 1}) coordinator.admit(hello(rank));
    coordinator.start_if_complete();
  }

  void answer(const Position& first, const Position& second) {
    const detail::Answer of_first{latest_survey, first};
    const detail::Answer of_second{latest_survey, second};
    coordinator.receive(0, of_first);
    coordinator.receive(1, of_second);
  }

  std::uint64_t latest_survey = 0;
  std::optional<Error> failure;
  detail::Coordinator coordinator{
      2,
      true,
      "the launcher",
      {.send =
           [this](int, const detail::Message& message) {
             if (const auto* probe = std::get_if<detail::Probe>(&message))
               latest_survey = probe->survey;
           },
       .started = [] {},
       .failed = [this](const detail::Failure& cause) { failure = cause.error(); },
       .warn = [](const std::string&) {}}};
};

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

TEST(Diagnosis, AMismatchWaitsBrieflyForAMemberThatMayStillCome) {
  const auto in_call = [](std::uint64_t signature) {
    return Position{.condition = Condition::stalled,
                    .meetings = {{.number = 1, .signature = signature, .members = {0, 1, 2}}},
                    .counts = {{0, 1}}};
  };
  const auto blamed = [](const detail::Positions& positions) {
    return detail::find_mismatch(positions).value_or(detail::Failure{}).ranks;
  };
  Position has_waited = in_call(7);
  has_waited.waited = detail::stall_threshold.count();
  Position overdue = in_call(7);
  overdue.condition = Condition::overdue;

  EXPECT_EQ(blamed({in_call(7), in_call(7), in_call(8)}), std::vector{2});
  for (const Condition on_its_way : {Condition::running, Condition::calling}) {
    EXPECT_FALSE(detail::find_mismatch({in_call(7), {on_its_way}, in_call(8)}));
    EXPECT_EQ(blamed({has_waited, {on_its_way}, in_call(8)}), (std::vector{0, 2}));
    EXPECT_EQ(blamed({in_call(8), {on_its_way}, overdue}), (std::vector{0, 2}));
  }
  for (const Condition not_coming : {Condition::silent, Condition::finished, Condition::stalled})
    EXPECT_EQ(blamed({in_call(7), {not_coming}, in_call(8)}), (std::vector{0, 2}));
}

TEST(Wire, EveryTruncationOfAMessageIsMalformedAndNoDamageCrashes) {
  const Position position{
      .call = {.full = "barrier()"}, .meetings = {{.members = {0, 1}}}, .counts = {{1, 2}}};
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
