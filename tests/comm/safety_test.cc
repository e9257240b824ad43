// A local job's store: who can reach it, and what strangers can do to it.
#include <unistd.h>

#include <csignal>
#include <random>
#include <system_error>

#include <fmt/format.h>

#include "base/os/process.h"
#include "base/wire.h"
#include "comm/control/messages.h"
#include "comm/net/sockets.h"
#include "tests/comm/processes.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

std::string own_variable(const char* name) { return detail::variable(name).value_or(""); }

detail::Deadline in_half_a_minute() {
  return std::chrono::steady_clock::now() + std::chrono::seconds(30);
}

/// A connection to this rank's own store that has sent `bytes`.
detail::Descriptor call_store(const std::string& bytes) {
  detail::Descriptor socket = detail::connect_tcp(
      "127.0.0.1", std::stoi(own_variable("LOCKSTEP_PORT")), in_half_a_minute());
  detail::send_all(socket, bytes, in_half_a_minute());
  return socket;
}

bool is_dropped_unanswered(const detail::Descriptor& socket) {
  try {
    detail::receive_exactly(socket, 1, in_half_a_minute());
    return false;
  } catch (const std::system_error& error) {
    return error.code() == std::errc::connection_reset;
  }
}

std::string framed(const detail::Message& message) {
  return detail::wire::encode(detail::encode_message(message));
}

LOCKSTEP_TEST(Safety, TheStoreListensOnLoopbackOnlyAndItsTokenIsOnNoCommandLine, 1) {
  const int port = std::stoi(own_variable("LOCKSTEP_PORT"));
  EXPECT_THAT(read_file("/proc/net/tcp"),
              HasSubstr(fmt::format(" 0100007F:{:04X} 00000000:0000 0A", port)));
  const std::string token = own_variable("LOCKSTEP_TOKEN");
  EXPECT_EQ(token.size(), 32);
  for (const int pid : {getpid(), getppid()})
    EXPECT_THAT(read_file(fmt::format("/proc/{}/cmdline", pid)), Not(HasSubstr(token)));
}

LOCKSTEP_TEST(Safety, AProgramThatARankStartsInheritsNoSocket, 2) {
  EXPECT_THAT(Program({"ls", "-l", "/proc/self/fd/"}).wait().out,
              Not(::testing::ContainsRegex("socket:|eventpoll")));
  world.barrier();
}

TEST(Safety, EveryJobHasAnotherToken) {
  const auto token = [] {
    return run_job(1, [](Group&) { std::cout << own_variable("LOCKSTEP_TOKEN"); }).ranks.at(0).out;
  };
  const std::string first = token();
  EXPECT_NE(token(), first);
}

TEST(Safety, StrangersAreDroppedAndTheJobGoesOn) {
  on_ranks(2, [](Group& world, Store& store) {
    if (world.rank() == 0) {
      const detail::Descriptor silent = call_store("");
      const detail::Descriptor half_a_frame = call_store(framed(detail::Greeting{}).substr(0, 9));
      EXPECT_TRUE(is_dropped_unanswered(call_store("GET / HTTP/1.1\r\n\r\n")));
      EXPECT_TRUE(is_dropped_unanswered(call_store("\xFF\xFF\xFF\xFF")));
      EXPECT_TRUE(is_dropped_unanswered(
          call_store(framed(detail::Request{.op = detail::StoreOp::set, .key = "planted"}))));
      EXPECT_TRUE(is_dropped_unanswered(call_store(framed(detail::Failure{.message = "forged"}))));
      std::mt19937 random(1);
      for (int round = 0; round < 100; ++round) {
        std::string junk(1 + (random() % 200), '\0');
        for (char& byte : junk) byte = static_cast<char>(random() % 16);
        EXPECT_TRUE(is_dropped_unanswered(call_store(detail::wire::encode(junk))));
      }

      EXPECT_TRUE(is_dropped_unanswered(call_store(framed(detail::Hello{.world_size = 2}))));
      EXPECT_TRUE(is_dropped_unanswered(call_store(framed(detail::Greeting{.offer = "no key"}))));
      EXPECT_TRUE(is_dropped_unanswered(silent));
      EXPECT_TRUE(is_dropped_unanswered(half_a_frame));

      std::vector<detail::Descriptor> crowd(300);
      for (detail::Descriptor& socket : crowd) socket = call_store("");
      EXPECT_EQ(store.add("still working", 1), 1);
    }
    world.barrier();
    EXPECT_FALSE(store.contains("planted"));
  });
}

TEST(Safety, HealthyCollectivesNeedNoCoordinator) {
  Program launcher({built("tests/sample_program"), "count"});
  EXPECT_EQ(launcher.wait().status, 0) << launcher.err();
  EXPECT_THAT(launcher.out(), HasSubstr("counted to 300"));
}

TEST(Safety, AJobThatIsSuspendedAsAWholeCarriesOn) {
  Program launcher({built("tests/sample_program"), "loop"},
                   {{"LOCKSTEP_HEARTBEAT_LIMIT", "2"}, {"LOCKSTEP_TIMEOUT", "2.5"}});
  const std::map<int, int> pids = await_pids(launcher, 3);
  for (const int signal : {SIGSTOP, SIGCONT}) {
    launcher.signal(signal);
    for (const auto& [rank, pid] : pids) kill(pid, signal);
    sleep_for(signal == SIGSTOP ? 3 : 1);
  }
  launcher.signal(SIGTERM);
  EXPECT_EQ(launcher.wait().err, "sample_program: stopped by SIGTERM (Terminated)\n");
}

LOCKSTEP_TEST(Safety, AnotherVersionIsToldSoWhateverItsGreetingHolds, 1) {
  const std::string hello = '\0' + detail::wire::encode(std::string("lockstep/9")) + "new fields";
  const detail::Descriptor socket = call_store(detail::wire::encode(hello));
  const auto length =
      detail::wire::decode<std::uint32_t>(detail::receive_exactly(socket, 4, in_half_a_minute()));
  EXPECT_THAT(detail::receive_exactly(socket, length, in_half_a_minute()),
              HasSubstr("another version"));
}

TEST(Safety, ANumberOutOfRangeMakesAMessageMalformed) {
  for (const detail::Message& message : std::vector<detail::Message>{
           detail::Started{.local_rank = -1}, detail::Failure{.signal = 500}})
    EXPECT_THROW(detail::decode_message(detail::encode_message(message)), detail::wire::Malformed);
}

LOCKSTEP_TEST(Safety, NoThreadOfLockstepsTakesTheProgramsSignals, 2) {
  world.barrier_async().wait();
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  kill(getpid(), SIGUSR1);  // Any thread that took it would end the process.
  sleep_for(0.1);
  const timespec patience{10, 0};
  EXPECT_EQ(sigtimedwait(&wanted, nullptr, &patience), SIGUSR1);
}

}  // namespace
}  // namespace lockstep::testing
