// Random programs with random faults, and long runs. LOCKSTEP_TEST_TRIALS sets how many trials.
#include <malloc.h>

#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
#include <random>

#include "base/os/process.h"
#include "tests/backends/random_program.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

enum class Mishap : std::uint8_t {
  none,
  delay,
  kill,
  freeze,
  kill_at_any_moment,
  exception,
  exit,
  early_return,
  stray_call
};

/// All of one trial, from its seed.
struct Scenario {
  explicit Scenario(unsigned seed) {
    std::mt19937 random(seed);
    backend = seed % 2 == 0 ? "shm" : "gloo";
    mishap = static_cast<Mishap>(seed / 2 % 9);
    world_size = 3 + static_cast<int>(random() % 4);
    victim = static_cast<int>(random() % world_size);
    turn = static_cast<int>(random() % random_program_turns);
    microseconds = 1 + static_cast<int>(random() % 3000);
  }

  std::string backend;
  Mishap mishap;
  int world_size;
  int victim;
  int turn;
  int microseconds;
};

void kill_self_in(int microseconds) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec when{{}, {0, 1000L * microseconds}};
  ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
  timer_settime(timer, 0, &when, nullptr);
}

void suffer(const Scenario& scenario) {
  switch (scenario.mishap) {
    case Mishap::none:
    case Mishap::early_return:  // These two come in place of the last barrier.
    case Mishap::stray_call:
      return;
    case Mishap::delay:
      sleep_for(1.3);
      return;  // Long enough for a search for a deadlock.
    case Mishap::kill:
      std::raise(SIGKILL);
      return;
    case Mishap::freeze:
      std::raise(SIGSTOP);
      return;
    case Mishap::kill_at_any_moment:
      kill_self_in(scenario.microseconds);
      return;
    case Mishap::exception:
      throw std::logic_error("planted");
    case Mishap::exit:
      std::_Exit(7);
  }
}

int trials() { return std::stoi(detail::variable("LOCKSTEP_TEST_TRIALS").value_or("18")); }

class Stress : public ::testing::TestWithParam<unsigned> {};

INSTANTIATE_TEST_SUITE_P(Seeds, Stress, ::testing::Range<unsigned>(0, trials()));

TEST_P(Stress, ARandomFaultIsBlamedOnItsRank) {
  const Scenario scenario(GetParam());
  const auto body = [&](Group& world) {
    std::cout << getpid() << '\n' << std::flush;
    const bool is_victim = world.rank() == scenario.victim;
    run_random_program(world, GetParam(), [&](int turn) {
      if (is_victim && turn == scenario.turn) suffer(scenario);
    });
    if (is_victim && scenario.mishap == Mishap::early_return) return;
    if (is_victim && scenario.mishap == Mishap::kill_at_any_moment) pause();
    if (is_victim && scenario.mishap == Mishap::stray_call) world.all_reduce(std::span<float>());
    world.barrier();
  };
  const Seconds heartbeat_limit(scenario.mishap == Mishap::freeze ? 2 : 30);
  const JobOutcome outcome =
      run_job(scenario.world_size, body,
              {.job = {.backend = scenario.backend, .heartbeat_limit = heartbeat_limit}});

  for (const RankOutcome& rank : outcome.ranks)
    EXPECT_FALSE(std::filesystem::exists("/proc/" + lines_of(rank.out).at(0)));
  const std::map<Mishap, ErrorKind> kinds{
      {Mishap::kill, ErrorKind::killed},         {Mishap::kill_at_any_moment, ErrorKind::killed},
      {Mishap::freeze, ErrorKind::unresponsive}, {Mishap::exception, ErrorKind::exception},
      {Mishap::exit, ErrorKind::exited},         {Mishap::early_return, ErrorKind::finished},
      {Mishap::stray_call, ErrorKind::mismatch}};
  if (!kinds.contains(scenario.mishap)) {
    EXPECT_EQ(outcome.status, 0) << outcome.log;
    return;
  }
  ASSERT_TRUE(is_error(outcome.failure, kinds.at(scenario.mishap), {}));
  const Error failure = outcome.failure.value_or(Error(ErrorKind::input, ""));
  EXPECT_THAT(failure.ranks(), ElementsAre(scenario.victim)) << failure.what();
  for (const RankOutcome& rank : outcome.ranks)
    EXPECT_STREQ(rank.error.value_or(failure).what(), failure.what());
}

class Soak : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Backends, Soak, ::testing::Values("shm", "gloo"),
                         [](const auto& test) { return test.param; });

TEST_P(Soak, ManyCollectivesAndGroupsLeaveMemoryAndDescriptorsFlat) {
  const auto body = [](Group& world) {
    const auto descriptors = [] {
      return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
    };
    const auto work = [&](int groups) {
      for (int round = 0; round < groups; ++round) {
        const Group group =
            world.split(round % 50 == 0 ? world.rank() : 0, round % 2 == 0 ? 0 : -world.rank());
        for (int call = 0; call < 100; ++call) {
          int count = 1;
          call == 0 ? group.all_reduce_async(count).wait() : group.all_reduce(count);
          ASSERT_EQ(count, group.size());
        }
      }
    };
    work(100);
    const auto descriptors_before = descriptors();
    const std::size_t heap_before = mallinfo2().uordblks;
    work(std::max(500, 10 * trials()));
    EXPECT_EQ(descriptors(), descriptors_before);
    EXPECT_LT(mallinfo2().uordblks, heap_before + 10'000);
    world.barrier();  // A rank that left would close descriptors that others are counting.
  };
  const Seconds deadline(std::max(280, trials()));  // A trial adds 1,000 collectives.
  on_ranks(2, body, {.job = {.backend = GetParam()}, .deadline = deadline});
}

}  // namespace
}  // namespace lockstep::testing
