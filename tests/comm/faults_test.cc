// Mistakes and faults that end a job. Every backend must name the same cause on every rank.
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "comm/launch/settings.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

using Ranks = std::vector<int>;

class Faults : public ::testing::TestWithParam<std::string> {
 protected:
  static Outcome run(int world_size, const Body& body, JobOptions options = {}) {
    options.backend = GetParam();
    return run_job(world_size, body, {options});
  }
};

INSTANTIATE_TEST_SUITE_P(Backends, Faults, ::testing::ValuesIn(available_backends()),
                         [](const auto& test) { return test.param; });

struct Cause {
  ErrorKind kind;
  Ranks at_fault;
  Phrases phrases;
  Ranks unaware;  ///< Ranks that get no Error, because they are gone or were the cause.
};

/// The launcher printed the cause once, and every other rank got the same Error and exited by
/// itself.
void expect_cause(const Outcome& outcome, const Cause& cause) {
  ASSERT_TRUE(is_error(outcome.failure, cause.kind, cause.phrases));
  const Error failure = outcome.failure.value_or(Error(cause.kind, ""));
  EXPECT_EQ(failure.ranks(), cause.at_fault);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(occurrences(outcome.log, failure.what()), 1);
  for (int rank = 0; rank < std::ssize(outcome.ranks); ++rank) {
    if (std::ranges::count(cause.unaware, rank) > 0) continue;
    SCOPED_TRACE("rank " + std::to_string(rank));
    const RankOutcome& own = outcome.ranks[rank];
    EXPECT_TRUE(is_error(own.error, cause.kind, {failure.what()}));
    EXPECT_EQ(own.error.value_or(failure).ranks(), cause.at_fault);
    EXPECT_EQ(own.status, 1);
    EXPECT_EQ(own.err, "");
  }
}

std::string line(int number) { return "faults_test.cc:" + std::to_string(number); }

/// Runs `call`, which must throw without having touched `output`.
void expect_nothing_written(std::vector<float>& output, const std::function<void()>& call) {
  std::ranges::fill(output, 7);
  try {
    call();
  } catch (const Error&) {
    EXPECT_THAT(output, Each(7));
    throw;
  }
}

// Calls that differ.

TEST_P(Faults, RanksDifferInElementCount) {
  const int call_line = __LINE__ + 4;
  const Outcome outcome = run(4, [](Group& world) {
    world.barrier();
    std::vector<float> x(world.rank() == 1 ? 5 : 4);
    expect_nothing_written(x, [&] { world.all_reduce(x); });
  });
  expect_cause(outcome, {ErrorKind::mismatch,
                         {1},
                         {"the shape of collective 2 of the world",
                          "ranks 0, 2, 3   all_reduce(float32[4], sum)   " + line(call_line),
                          "rank 1          all_reduce(float32[5], sum)   " + line(call_line),
                          "one shape on every rank"}});
}

TEST_P(Faults, OneRankHasNoElements) {
  const Outcome outcome = run(3, [](Group& world) {
    std::vector<float> x(world.rank() == 0 ? 0 : 4);
    expect_nothing_written(x, [&] { world.broadcast(x, 1); });
  });
  expect_cause(outcome, {ErrorKind::mismatch, {0}, {"float32[0]", "float32[4]"}});
}

TEST_P(Faults, RanksDifferInDtypeShapeReductionOrRoot) {
  const auto with_odd_one = [](const std::function<void(Group&, const Buffer&, bool)>& call) {
    return run(3, [&](Group& world) {
      std::vector<float> x(6);
      expect_nothing_written(x, [&] { call(world, x, world.rank() == 2); });
    });
  };
  expect_cause(with_odd_one([](Group& world, const Buffer& x, bool odd) {
                 world.all_reduce({x.data(), odd ? DType::int32 : DType::float32, {6}});
               }),
               {ErrorKind::mismatch, {2}, {"the dtype", "int32[6]", "float32[6]"}});
  expect_cause(with_odd_one([](Group& world, const Buffer& x, bool odd) {
                 world.all_reduce({x.data(), x.dtype(), odd ? Shape{3, 2} : Shape{2, 3}});
               }),
               {ErrorKind::mismatch, {2}, {"the shape", "[3, 2]", "[2, 3]"}});
  expect_cause(with_odd_one([](Group& world, const Buffer& x, bool odd) {
                 world.all_reduce(x, odd ? ReduceOp::mean : ReduceOp::sum);
               }),
               {ErrorKind::mismatch, {2}, {"the reduction", "mean)", "sum)", "same ReduceOp"}});
  expect_cause(
      with_odd_one([](Group& world, const Buffer& x, bool odd) { world.reduce(x, odd ? 2 : 0); }),
      {ErrorKind::mismatch, {2}, {"the root", "root 2", "root 0", "same root"}});
}

TEST_P(Faults, RanksDifferInTheShapeOfAnAllToAllsParts) {
  const Outcome outcome = run(2, [](Group& world) {
    std::vector<float> in(12);
    std::vector<float> out(12);
    world.all_to_all(
        Buffer(in.data(), DType::float32, world.rank() == 0 ? Shape{2, 2, 3} : Shape{2, 3, 2}),
        out);
  });
  expect_cause(outcome, {ErrorKind::mismatch, {0, 1}, {"the shape", "[2, 3] each", "[3, 2] each"}});
}

TEST_P(Faults, ALateRankDoesNotHideWhoIsInTheMinority) {
  const Outcome outcome = run(4, [](Group& world, Store& store) {
    if (world.rank() == 3) store.get("never set");
    std::vector<float> x(world.rank() == 1 ? 5 : 4);
    world.all_reduce(x);
  });
  expect_cause(outcome, {ErrorKind::mismatch, {1}, {"rank 3 ", "running"}});
}

TEST_P(Faults, ARankSkipsACollective) {
  const int first_line = __LINE__ + 3;
  const Outcome outcome = run(3, [](Group& world) {
    int x = 0;
    if (world.rank() != 0) world.all_reduce(x);
    world.barrier();
  });
  expect_cause(outcome, {ErrorKind::mismatch,
                         {0},
                         {"the operation", "barrier()", line(first_line), line(first_line + 1)}});
}

TEST_P(Faults, AnUnequalLengthThatOnlyOnePairCanSee) {
  const Outcome outcome = run(3, [](Group& world) {
    std::vector<float> out(6);
    const std::vector<float> in(world.rank() == 2 ? 4 : world.rank() + 1);
    expect_nothing_written(out, [&] { world.gatherv(in, Parts::cut(out, {1, 2, 3}), 0); });
  });
  expect_cause(outcome, {ErrorKind::mismatch,
                         {0, 2},
                         {"the lengths", "expects [1, 2, 3]",
                          "rank 2 sends 4 elements to rank 0, which expects 3"}});
}

TEST_P(Faults, AMessageIsLongerOrShorterThanItsReceive) {
  for (const int sent : {3, 500000}) {
    const Outcome outcome = run(3, [&](Group& world) {
      std::vector<float> x(world.rank() == 0 ? sent : 4);
      if (world.rank() == 0) world.send(x, 1);
      if (world.rank() == 1) expect_nothing_written(x, [&] { world.recv(x, 0); });
      world.barrier();
    });
    expect_cause(outcome,
                 {ErrorKind::mismatch,
                  {0, 1},
                  {"message 1 from rank 0 to rank 1",
                   "send(float32[" + std::to_string(sent) + "] to 1)", "recv(float32[4] from 0)"}});
  }
}

TEST_P(Faults, AMismatchInASubgroupReachesRanksOutsideIt) {
  const Outcome outcome = run(4, [](Group& world) {
    int x = 0;
    if (world.rank() >= 2) world.subgroup({3, 2}).broadcast(x, world.rank() - 2);
    world.barrier();
  });
  expect_cause(outcome, {ErrorKind::mismatch, {2, 3}, {"root of collective 1 of group {3, 2}"}});
}

TEST_P(Faults, WithTheCheckOffAMismatchThatHangsIsStillNamed) {
  const Outcome outcome = run(2,
                              [](Group& world) {
                                int x = 0;
                                world.broadcast(x, 1 - world.rank());
                              },
                              {.check_signatures = false});
  expect_cause(outcome, {ErrorKind::mismatch, {0, 1}, {"the root"}});
}

// Waiting that cannot end.

TEST_P(Faults, BothRanksReceiveFirst) {
  const Outcome outcome = run(3, [](Group& world) {
    int x = 0;
    if (world.rank() > 0) world.recv(x, 3 - world.rank());
    world.barrier();
  });
  expect_cause(outcome, {ErrorKind::deadlock,
                         {1, 2},
                         {"rank 1 waits for rank 2, which waits for rank 1",
                          "recv(int32[1] from 2)", "barrier()", "receive first"}});
}

TEST_P(Faults, AllRanksOfARingSendFirstEvenAsynchronously) {
  const Outcome outcome = run(3, [](Group& world) {
    const int out = 1;
    int in = 0;
    const Pending sending = world.send_async(out, (world.rank() + 1) % 3);
    world.recv(in, (world.rank() + 2) % 3);
  });
  expect_cause(outcome, {ErrorKind::deadlock,
                         {0, 1, 2},
                         {"rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0",
                          "send_recv"}});
}

TEST_P(Faults, TwoGroupsAreUsedInOppositeOrders) {
  const Outcome outcome = run(3, [](Group& world) {
    const Group pair = world.subgroup({0, 1});
    int x = 0;
    if (world.rank() == 1) pair.all_reduce(x);
    world.all_reduce(x);
    if (world.rank() == 0) pair.all_reduce(x);
  });
  expect_cause(outcome,
               {ErrorKind::deadlock, {0, 1}, {"on group {0, 1}", "across all its groups"}});
}

TEST_P(Faults, ADeadlockIsReportedWhileAnotherRankIsBusy) {
  const Outcome outcome = run(3, [](Group& world) {
    int x = 0;
    world.rank() == 2 ? sleep_for(50) : world.recv(x, 1 - world.rank());
  });
  expect_cause(outcome,
               {ErrorKind::deadlock, {0, 1}, {"rank 2   running, having made no call"}, {2}});
  EXPECT_EQ(outcome.ranks[2].status, 128 + SIGKILL);
}

TEST_P(Faults, OverlappingGroupsCannotAllForm) {
  const Outcome outcome =
      run(3, [](Group& world) { world.subgroup({world.rank(), (world.rank() + 1) % 3}); });
  expect_cause(outcome,
               {ErrorKind::deadlock,
                {0, 1, 2},
                {"subgroup({0, 1})", "subgroup({1, 2})", "subgroup({2, 0})", "same list"}});
}

TEST_P(Faults, ARankFormsAnotherGroupAndFinishes) {
  const Outcome outcome =
      run(3, [](Group& world) { world.subgroup(world.rank() == 0 ? Ranks{0, 1} : Ranks{1, 2}); });
  expect_cause(outcome,
               {ErrorKind::finished, {1}, {"subgroup({0, 1})", "after subgroup({1, 2})"}, {1, 2}});
}

TEST_P(Faults, ARankSkipsOneOfIdenticalCallsAndReturns) {
  const Outcome outcome = run(4, [](Group& world) {
    int x = 0;
    for (int i = world.rank() == 1 ? 1 : 0; i < 3; ++i) world.all_reduce(x);
  });
  expect_cause(outcome,
               {ErrorKind::finished, {1}, {"rank 1 finished without calling all_reduce"}, {1}});
  EXPECT_EQ(outcome.ranks[1].status, 0);
}

TEST_P(Faults, ARankReturnsWithoutReceiving) {
  const Outcome outcome = run(2, [](Group& world) {
    if (world.rank() == 1) world.send(5, 0);
  });
  expect_cause(outcome, {ErrorKind::finished, {0}, {"rank 0 finished without calling recv"}, {0}});
}

TEST_P(Faults, ALiveRankThatNeverArrivesRunsIntoTheTimeout) {
  const Outcome outcome =
      run(3, [](Group& world) { world.rank() == 1 ? sleep_for(50) : world.barrier(); },
          {.timeout = Seconds(3)});
  expect_cause(outcome,
               {ErrorKind::timeout, {1}, {"in barrier", "waiting for rank 1", "--timeout"}, {1}});
}

// Slowness, which is no fault.

TEST_P(Faults, ASlowRankAtTheEndOfAChainIsWarnedOfOnceAndTheJobGoesOn) {
  const Outcome outcome =
      run(4,
          [](Group& world) {
            int x = 0;
            // It computes for longer than the heartbeat limit.
            const auto until = std::chrono::steady_clock::now() + Seconds(4);
            while (world.rank() == 3 && std::chrono::steady_clock::now() < until) x = 0;
            if (world.rank() == 2) world.recv(x, 3);
            if (world.rank() == 3) world.send(x, 2);
            world.barrier();
          },
          {.heartbeat_limit = Seconds(3), .slow_warning = Seconds(1.5)});
  EXPECT_EQ(outcome.status, 0) << outcome.log;
  EXPECT_EQ(lines_of(outcome.log).size(), 1);
  EXPECT_TRUE(says(outcome.log, {"warning: rank 3 is slow", "faults_test.cc:", "the job goes on"}));
}

// Ranks that die.

TEST_P(Faults, ARankThrows) {
  const Outcome outcome = run(4, [](Group& world) {
    if (world.rank() == 2) throw std::logic_error("out of cheese");
    world.barrier();
  });
  expect_cause(outcome,
               {ErrorKind::exception, {2}, {"rank 2 threw std::logic_error: out of cheese"}, {2}});
}

TEST_P(Faults, ARankThrowsWithAnOperationInFlight) {
  const Outcome outcome = run(2, [](Group& world, Store& store) {
    if (world.rank() == 1) store.get("never set");
    const Pending barrier = world.barrier_async();
    throw std::logic_error("out of cheese");
  });
  expect_cause(outcome,
               {ErrorKind::exception, {0}, {"rank 0 threw std::logic_error: out of cheese"}, {0}});
}

TEST_P(Faults, ARankGoesOnAfterAnExceptionAbandonedAnOperation) {
  const Outcome outcome = run(2, [](Group& world, Store& store) {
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

TEST_P(Faults, ARankCrashesIsKilledOrExits) {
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

/// Rank 1 gets `signal` once a part of a large message has reached it.
void interrupt_large_transfer(const Group& world, int signal) {
  std::vector<std::uint8_t> data(std::size_t{256} << 20, world.rank() == 1 ? 0 : 1);
  if (world.rank() == 1) {
    std::thread([&data, signal] {
      const volatile std::uint8_t* early = &data[std::size_t{1} << 20];
      while (*early == 0) std::this_thread::yield();
      kill(getpid(), signal);
    }).detach();
  }
  while (true) world.broadcast(data, 0);
}

TEST_P(Faults, AReceiverIsKilledInMidTransfer) {
  expect_cause(run(3, [](Group& world) { interrupt_large_transfer(world, SIGKILL); }),
               {ErrorKind::killed, {1}, {"SIGKILL"}, {1}});
}

TEST_P(Faults, ASignalHandlerCallsExitInsideACall) {
  const Outcome outcome = run(2, [](Group& world, Store& store) {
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

TEST_P(Faults, ASenderIsKilledInMidTransferAndTheBufferCanBeFreed) {
  const Outcome outcome = run(2, [](Group& world) {
    int sender = getpid();
    world.broadcast(sender, 0);
    auto data = std::make_unique<std::vector<std::uint8_t>>(std::size_t{256} << 20,
                                                            world.rank() == 0 ? 1 : 0);
    if (world.rank() == 0) {
      world.send(*data, 1);
      sleep_for(50);
    }
    const Pending receiving = world.recv_async(*data, 0);
    const volatile std::uint8_t* early = &(*data)[std::size_t{1} << 20];
    while (*early == 0) std::this_thread::yield();
    kill(sender, SIGKILL);
    EXPECT_TRUE(is_error(error_from([&] { receiving.wait(); }), ErrorKind::killed, {"rank 0"}));
    data.reset();  // Unmaps it, so a late write would be fatal.
    sleep_for(0.2);
    world.barrier();
  });
  expect_cause(outcome, {ErrorKind::killed, {0}, {"SIGKILL"}, {0}});
}

TEST_P(Faults, ARankFreezesInMidTransfer) {
  const Outcome outcome = run(3, [](Group& world) { interrupt_large_transfer(world, SIGSTOP); },
                              {.heartbeat_limit = Seconds(3)});
  expect_cause(outcome, {ErrorKind::unresponsive,
                         {1},
                         {"rank 1 (pid ", "no heartbeat for 3 s", "LOCKSTEP_HEARTBEAT_LIMIT=0"},
                         {1}});
}

TEST_P(Faults, WithTheLimitLiftedAStoppedRankIsWaitedFor) {
  const Outcome outcome = run(2,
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

TEST(GlooFaults, AConnectionBreaksBetweenLiveRanks) {
  const Outcome outcome =
      run_job(2,
              [](Group& world) {
                // Every connection of this rank but the one to the store.
                for (int fd = 3; fd < 100 && world.rank() == 1; ++fd) {
                  sockaddr_in peer{};
                  socklen_t size = sizeof(peer);
                  if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
                      peer.sin_family == AF_INET &&
                      std::to_string(ntohs(peer.sin_port)) != detail::variable("LOCKSTEP_PORT")) {
                    shutdown(fd, SHUT_RDWR);
                  }
                }
                world.barrier();
              },
              {.job = {.backend = "gloo"}});
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::transport, {"failed in barrier()"}));
  for (const RankOutcome& rank : outcome.ranks)
    EXPECT_TRUE(is_error(rank.error, ErrorKind::transport, {}));
}

// What a rank can count on afterwards.

TEST_P(Faults, EveryQueuedAndLaterCallThrowsTheFirstCause) {
  const Outcome outcome = run(3, [](Group& world, Store& store) {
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

TEST_P(Faults, ARankThatCatchesTheErrorHasTimeToCleanUp) {
  const Outcome outcome = run(2, [](Group& world) {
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
