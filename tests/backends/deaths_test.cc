// Ranks that throw, die or freeze. Every backend must name the same cause on every rank.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/backends/causes.h"
#include "tests/support/races.h"

namespace lockstep::testing {
namespace {

class Deaths : public FaultTest {};

INSTANTIATE_TEST_SUITE_P(Backends, Deaths, ::testing::ValuesIn(backends_under_test()),
                         [](const auto& test) { return test.param; });

TEST_P(Deaths, ARankThrows) {
  const JobOutcome outcome = run(4, [](Group& world) {
    if (world.rank() == 2) throw std::logic_error("out of cheese");
    world.barrier();
  });
  expect_cause(outcome,
               {ErrorKind::exception, {2}, {"rank 2 threw std::logic_error: out of cheese"}, {2}});
}

TEST_P(Deaths, ARankThrowsWithAnOperationInFlight) {
  const JobOutcome outcome = run(2, [](Group& world, Store& store) {
    if (world.rank() == 1) store.get("never set");
    const Pending barrier = world.barrier_async();
    throw std::logic_error("out of cheese");
  });
  expect_cause(outcome,
               {ErrorKind::exception, {0}, {"rank 0 threw std::logic_error: out of cheese"}, {0}});
}

TEST_P(Deaths, ARankGoesOnAfterAnExceptionAbandonedAnOperation) {
  const JobOutcome outcome = run(2, [](Group& world, Store& store) {
    if (world.rank() == 1) store.get("never set");
    try {
      const Pending barrier = world.barrier_async();
      throw std::logic_error("out of cheese");
    } catch (const std::logic_error&) {
      world.barrier();
    }
  });
  expect_cause(outcome, {ErrorKind::exception, {0}, {"rank 0 abandoned an operation in flight"}});
}

TEST_P(Deaths, AHandleIsOverwrittenWhileAnExceptionPasses) {
  const JobOutcome outcome = run(2, [](Group& world, Store& store) {
    if (world.rank() == 1) store.get("never set");
    Pending barrier = world.barrier_async();
    const auto reset = [](Pending* handle) { *handle = Pending(); };
    const std::unique_ptr<Pending, decltype(reset)> resets_it(&barrier);
    throw std::logic_error("out of cheese");
  });
  expect_cause(outcome,
               {ErrorKind::exception, {0}, {"rank 0 threw std::logic_error: out of cheese"}, {0}});
}

TEST_P(Deaths, ARankCrashesIsKilledOrExits) {
  const auto after = [](const std::function<void()>& fault) {
    return run(4, [&](Group& world) {
      if (world.rank() == 0) fault();
      world.barrier();
    });
  };
  const auto crash = [] {
    const rlimit no_core_file{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_file);
    std::signal(SIGSEGV, SIG_DFL);
    std::raise(SIGSEGV);
  };
  expect_cause(after(crash), {ErrorKind::killed, {0}, {"rank 0 (pid ", "killed by SIGSEGV"}, {0}});
  expect_cause(after([] { std::raise(SIGKILL); }),
               {ErrorKind::killed, {0}, {"SIGKILL", "memory"}, {0}});
  expect_cause(after([] { std::exit(3); }),
               {ErrorKind::exited, {0}, {"exited with status 3"}, {0}});
  expect_cause(after([] { _exit(0); }), {ErrorKind::exited, {0}, {"exited in mid-job"}, {0}});
  expect_cause(after([] { std::exit(0); }),
               {ErrorKind::finished, {0}, {"without calling barrier"}, {0}});
}

constexpr std::size_t slow_to_transfer = std::size_t{under_thread_sanitizer ? 16 : 256} << 20;

/// Returns once a part of a message is in `data`.
void await_first_bytes(const std::vector<std::uint8_t>& data) {
  while (peek(data[std::size_t{1} << 20]) == 0) std::this_thread::yield();
}

/// Rank 1 gets `signal` once a part of a large message has reached it.
void interrupt_large_transfer(const Group& world, int signal) {
  std::vector<std::uint8_t> data(slow_to_transfer, world.rank() == 1 ? 0 : 1);
  if (world.rank() == 1) {
    std::thread([&data, signal] {
      await_first_bytes(data);
      kill(getpid(), signal);
    }).detach();
  }
  while (true) world.broadcast(data, 0);
}

TEST_P(Deaths, AReceiverIsKilledInMidTransfer) {
  expect_cause(run(3, [](Group& world) { interrupt_large_transfer(world, SIGKILL); }),
               {ErrorKind::killed, {1}, {"SIGKILL"}, {1}});
}

TEST_P(Deaths, ASignalHandlerCallsExitInsideACall) {
  if (under_thread_sanitizer) GTEST_SKIP() << "ThreadSanitizer reports the mistake that this makes";
  const JobOutcome outcome = run(2, [](Group& world, Store& store) {
    if (world.rank() == 0) store.get("never set");
    std::signal(SIGUSR1, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler): people do.
    std::thread([caller = pthread_self()] {
      sleep_for(0.5);
      pthread_kill(caller, SIGUSR1);
    }).detach();
    world.barrier();
  });
  expect_cause(outcome, {ErrorKind::exited, {1}, {"exited in mid-job"}, {1}});
}

TEST_P(Deaths, ASenderIsKilledInMidTransferAndTheBufferCanBeFreed) {
  const JobOutcome outcome = run(2, [](Group& world) {
    int sender = getpid();
    world.broadcast(sender, 0);
    auto data =
        std::make_unique<std::vector<std::uint8_t>>(slow_to_transfer, world.rank() == 0 ? 1 : 0);
    while (world.rank() == 0) world.send(*data, 1);
    std::thread killer([&] {
      await_first_bytes(*data);
      kill(sender, SIGKILL);
    });
    const auto receive_for_ever = [&] {
      while (true) world.recv_async(*data, 0).wait();
    };
    EXPECT_TRUE(is_error(error_from(receive_for_ever), ErrorKind::killed, {"rank 0"}));
    killer.join();
    data.reset();  // Unmaps it, so a late write would be fatal.
    sleep_for(0.2);
    world.barrier();
  });
  expect_cause(outcome, {ErrorKind::killed, {0}, {"SIGKILL"}, {0}});
}

TEST_P(Deaths, ARankFreezesInMidTransfer) {
  const Seconds limit = patient(Seconds(3));
  const JobOutcome outcome = run(3, [](Group& world) { interrupt_large_transfer(world, SIGSTOP); },
                                 {.heartbeat_limit = limit});
  expect_cause(outcome, {ErrorKind::unresponsive,
                         {1},
                         {"rank 1 (pid ", "no heartbeat for " + detail::name_duration(limit),
                          "LOCKSTEP_HEARTBEAT_LIMIT=0"},
                         {1}});
}

TEST_P(Deaths, WithTheLimitLiftedAStoppedRankIsWaitedFor) {
  const JobOutcome outcome = run(2,
                                 [](Group& world) {
                                   int pid = getpid();
                                   world.broadcast(pid, 1);
                                   if (world.rank() == 0) kill(pid, SIGSTOP);
                                   const Pending barrier = world.barrier_async();
                                   if (world.rank() == 0) {
                                     sleep_for(3);
                                     kill(pid, SIGCONT);
                                   }
                                   barrier.wait();
                                 },
                                 {.heartbeat_limit = Seconds(0)});
  EXPECT_EQ(outcome.status, 0) << outcome.log;
}

// What a rank can count on afterwards.

TEST_P(Deaths, EveryQueuedAndLaterCallThrowsTheFirstCause) {
  const JobOutcome outcome = run(3, [](Group& world, Store& store) {
    if (world.rank() == 0) {
      store.wait({"1", "2"});
      throw std::runtime_error("the first cause");
    }
    std::vector<int> x(2);
    const Pending first = world.all_reduce_async(x[0]);
    const Pending second = world.all_reduce_async(x[1]);
    error_from([&] { store.set(std::to_string(world.rank()), ""); });
    for (const std::function<void()>& call : std::vector<std::function<void()>>{
             [&] { second.wait(); }, [&] { first.wait(); }, [&] { first.wait(); },
             [&] { world.barrier(); }, [&] { store.get("key"); }}) {
      EXPECT_TRUE(is_error(error_from(call), ErrorKind::exception, {"the first cause"}));
    }
    throw std::runtime_error("a consequence");
  });
  expect_cause(outcome, {ErrorKind::exception, {0}, {"the first cause"}, {0, 1, 2}});
  EXPECT_THAT(outcome.log, Not(HasSubstr("consequence")));
}

TEST_P(Deaths, ARankThatCatchesTheErrorHasTimeToCleanUp) {
  const JobOutcome outcome = run(2, [](Group& world) {
    if (world.rank() == 0) throw std::runtime_error("gone");
    error_from([&] { world.barrier(); });
    sleep_for(3);
    std::cout << "saved\n";
  });
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.ranks[1].out, "saved\n");
  EXPECT_EQ(outcome.ranks[1].status, 1);
}

}  // namespace
}  // namespace lockstep::testing
