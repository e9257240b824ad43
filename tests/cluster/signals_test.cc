// Signals that must stop a job, and processes that must not outlive it.
#include <csignal>

#include "tests/cluster/common.h"
#include "tests/comm/processes.h"

namespace lockstep::testing {
namespace {

/// Of a process whose main thread has started that many.
std::vector<int> await_children(int pid, std::size_t count) {
  const std::string list =
      "/proc/" + std::to_string(pid) + "/task/" + std::to_string(pid) + "/children";
  for (int look = 0; look < 60'000; ++look, sleep_for(0.001)) {
    std::istringstream text(read_file(list));
    const std::vector<int> children{std::istream_iterator<int>(text), {}};
    if (children.size() >= count) return children;
  }
  return {};
}

TEST(Signals, OneThatNoPollHasSeenStillStopsTheJob) {
  const ProgramResult result = Program(sample("phases")).wait();
  EXPECT_EQ(result.status, 128 + SIGTERM);
  EXPECT_EQ(result.out, "");
  EXPECT_EQ(occurrences(result.err, "stopped by SIGTERM"), 1) << result.err;
}

TEST(Signals, AWarningSignalThatTheProgramHandlesStaysItsOwn) {
  const ProgramResult result = Program(sample("own-handler")).wait();
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(occurrences(result.out, "handled 1, polled 0"), 3);
}

TEST(Signals, ARankThatIsToldToStopIsNotRestarted) {
  Program launcher(sample("restartable"));
  launcher.await_output("slow to join");
  kill(await_children(launcher.pid(), 2).at(1), SIGTERM);
  const ProgramResult result = launcher.wait();
  EXPECT_EQ(result.status, 128 + SIGTERM);
  EXPECT_THAT(result.err, Not(HasSubstr("restart")));
}

TEST(Signals, ARankThatFreezesBeforeItJoinsIsRestarted) {
  Program launcher(sample("restartable"), {{"LOCKSTEP_HEARTBEAT_LIMIT", "2"}});
  launcher.await_output("slow to join");
  kill(await_children(launcher.pid(), 2).at(1), SIGSTOP);
  const ProgramResult result = launcher.wait();
  EXPECT_TRUE(summed(result, 2));
  EXPECT_TRUE(says(result.err, {"rank 1 is unresponsive", "suspended for 2 s", "restart 1"}));
}

TEST(Signals, ARankThatIsItsContainersFirstProcessStops) {
  if (Program({"unshare", "-pf", "true"}).wait().status != 0)
    GTEST_SKIP() << "needs root, for a PID namespace";
  const Command container{"unshare", "-pf", "--kill-child"};
  JobByHand waiting(2);
  Program& alone = waiting.start(1, container + sample("loop"), {{"LOCKSTEP_TOKEN", "a"}});
  const int rank = await_children(alone.pid(), 1).at(0);
  // Again and again, since the kernel drops a signal that comes before `main`.
  for (int tries = 0; tries < 1000 && kill(rank, SIGTERM) == 0; ++tries) sleep_for(0.01);
  EXPECT_EQ(alone.wait().status, 128 + SIGTERM);

  JobByHand running(1);
  Program& looping = running.start(0, container + sample("loop"));
  looping.await_output("looping");
  kill(await_children(looping.pid(), 1).at(0), SIGTERM);
  EXPECT_EQ(looping.wait().status, 128 + SIGTERM);
}

TEST(Signals, NoChildOfARankOutlivesTheJob) {
  // One leaves its session, one ignores SIGTERM, and one is a grandchild.
  const std::string children =
      "setsid sleep 90 & echo pid $! is rank 0; (trap '' TERM; exec sleep 90) & echo pid $! is "
      "rank 1; "
      "(sleep 90 & echo pid $! is rank 2; wait) & sleep 0.2; ";
  for (const std::string ending : {"wait", "exit 0", "kill -KILL $$"}) {
    Program launcher({built("bin/lockstep-run"), "-n", "1", "sh", "-c", children + ending});
    const std::map<int, int> pids = await_pids(launcher, 3);
    if (ending == "wait") launcher.signal(SIGTERM);
    launcher.wait();
    for (const auto& [which, pid] : pids)
      EXPECT_TRUE(ends_soon(pid)) << ending << ", child " << which;
  }
}

TEST(Signals, AFilterMayFinishAndAnotherProgramsOrphanIsLeftAlone) {
  const std::string launcher = built("bin/lockstep-run");
  EXPECT_EQ(Program({launcher, "-n", "1", "sh", "-c", "(sleep 0.2; echo late) &"}).wait().out,
            "late\n");

  const TemporaryDirectory folder;
  const std::string script = "(sleep 90 & echo $! > $1; sleep 0.3) & exec $0 -n 1 sleep 1";
  EXPECT_EQ(Program({"sh", "-c", script, launcher, folder.path() / "pid"}).wait().status, 0);
  const int sidecar = std::stoi(read_file(folder.path() / "pid"));
  EXPECT_THAT(read_file("/proc/" + std::to_string(sidecar) + "/status"), HasSubstr("State:\tS"));
  kill(sidecar, SIGKILL);
}

TEST(Signals, AChildsLastWordsArriveThoughItsRankHasEnded) {
  // The child waits until its rank is gone. An unfinished line comes out only in a last reading.
  const std::string script = "(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; printf late) &";
  EXPECT_EQ(Program({built("bin/lockstep-run"), "-n", "1", "sh", "-c", script}).wait().out,
            "late\n");
}

TEST(Signals, AWarningThatComesAgainDoesNotInsist) {
  const ProgramResult result = Program(sample("warned-twice")).wait();
  EXPECT_EQ(result.status, 128 + SIGXCPU);
  EXPECT_THAT(result.err, HasSubstr("Saved."));
}

TEST(Fork, AChildCannotUseTheRanksHandlesAndDoesTheJobNoHarm) {
  for (const char* backend : {"shm", "gloo"}) {
    // The child has none of the rank's other threads, so their memory would count as leaked.
    const ProgramResult result = Program(sample("fork-and-call") + Command{"--backend", backend},
                                         {{"LSAN_OPTIONS", "detect_leaks=0"}})
                                     .wait();
    EXPECT_TRUE(summed(result, 3));
    EXPECT_EQ(occurrences(result.out, "refused"), 3 * 3);
    EXPECT_EQ(occurrences(result.out, "the child exited with 1"), 3);
    EXPECT_THAT(result.err, HasSubstr("is a fork of rank 2"));
  }
}

}  // namespace
}  // namespace lockstep::testing
