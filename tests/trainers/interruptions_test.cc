// Runs that are killed, stopped by a signal or restarted, and then go on.
#include <sys/stat.h>

#include <csignal>
#include <random>

#include <lockstep/trainers/gradient_sync.h>

#include "tests/support/by_hand.h"
#include "tests/trainers/resume.h"

namespace lockstep::testing {
namespace {

TEST_F(Resume, TwentyKillsAtRandomMomentsAndWorldSizesChangeNothing) {
  std::mt19937 random(6);
  const auto job = [&] {
    return fmt::format("--world-size {} --backend {} --sync {} ", 1 + (random() % 5),
                       random() % 2 == 0 ? "shm" : "gloo", sync_strategies()[random() % 3]);
  };
  for (int kills = 0; kills < 20; ++kills) {
    const std::int64_t before = steps_saved();
    // It saves so often that most kills come in the middle of that.
    Program program(trainer_command(endless + job() + "--resume --checkpoint-every 2"));
    if (kills % 4 != 0) await_a_checkpoint_after(before);
    sleep_for(0.0001 * static_cast<double>(random() % 500));
    const std::vector<int> ranks = ranks_of(program);
    kill(kills % 2 == 0 || ranks.empty() ? program.pid() : ranks[random() % ranks.size()], SIGKILL);
    const ProgramResult result = program.wait();
    ASSERT_TRUE(result.status == 128 + SIGKILL || says(result.err, {"SIGKILL"})) << result.err;
    EXPECT_THAT(result.err, Not(HasSubstr("damaged")));
  }
  expect_to_go_on_unchanged(job());

  std::int64_t last = 0;
  for (const std::string& line : lines_of(read_file(path("run/metrics.jsonl")))) {
    const json metric = json::parse(line);
    if (metric.contains("batch_loss")) {
      EXPECT_EQ(metric.at("step"), last += 3);
    }
  }
  EXPECT_GT(last, 30);
}

TEST_F(Resume, TheFirstSignalSavesTheStepThatAllAgreeOn) {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2}) {
    Program program(trainer_command(endless + "--world-size 3 --sync sharded --resume"));
    await_a_checkpoint_after(steps_saved());
    // A scheduler signals the launcher; somebody with `kill` may pick any one rank.
    kill(signal == SIGINT || signal == SIGUSR1 ? program.pid() : ranks_of(program).back(), signal);
    if (signal == SIGINT) {
      sleep_for(0.002);
      program.signal(signal);  // As `timeout` does.
    }
    const ProgramResult result = program.wait();
    EXPECT_EQ(result.status, 128 + signal);
    EXPECT_EQ(occurrences(result.err,
                          fmt::format("Step {} of 7100000 is saved; add --resume", steps_saved())),
              1)
        << result.err;
  }
  expect_to_go_on_unchanged("--world-size 2");
}

// Ctrl-C ends the `tee` of a pipeline too, before or after the launcher hears of it.
TEST_F(Resume, ARunWhoseReaderLeavesIsSaved) {
  for (const bool interrupted : {false, true}) {
    const std::string pipe = path(interrupted ? "first" : "second");
    ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
    Program reader({"cat", pipe});
    Program program(trainer_command(endless + "--world-size 2 --resume >" + pipe + " 2>&1"));
    reader.await_output("epoch");
    if (interrupted) program.signal(SIGINT);
    reader.signal(SIGKILL);
    const int status = program.wait().status;
    EXPECT_TRUE(status == 128 + SIGTERM || (interrupted && status == 128 + SIGINT)) << status;
    const json last = json::parse(lines_of(read_file(path("run/metrics.jsonl"))).back());
    EXPECT_LE(last.at("step"), steps_saved());
  }
  expect_to_go_on_unchanged("--world-size 3");
}

TEST_F(Resume, TheRanksThatOutliveAnotherSaveTheirStep) {
  for (const int victim : {0, 2}) {
    // With epochs this long, the kill comes before the first checkpoint.
    const std::string flags = task + "--batch-size 8 --epochs 100000 ";
    const std::string out = "--out " + path("run");
    fs::remove_all(path("run"));
    Program program(trainer_command(flags + out + " --world-size 3"));
    program.await_output(" ranks on ");
    for (int look = 0; look < 60'000 && read_file(path("run/metrics.jsonl")).empty(); ++look)
      sleep_for(0.001);
    kill(ranks_of(program).at(victim), SIGKILL);
    const ProgramResult result = program.wait();
    EXPECT_EQ(result.status, 1);
    EXPECT_TRUE(says(result.err, {fmt::format("step {} is saved in", steps_saved()), "SIGKILL"}));
    const json last = json::parse(lines_of(read_file(path("run/metrics.jsonl"))).back());
    EXPECT_GE(steps_saved() + 1, last.at("step"));
    const std::string end = fmt::format(" --world-size 1 --steps {}", steps_saved() + 9);
    EXPECT_EQ(trainer(fmt::format("{}{}{} --resume", flags, out, end)).out,
              trainer(flags + end).out);
  }
}

TEST_F(Resume, ABrokenJobLeavesAnotherRunAtTheSamePathAlone) {
  result_of(run + "--steps 1");
  JobByHand job(2);
  job.start(0, trainer_command(task + "--epochs 100000 --out " + path("first-host")));
  job.start(1, trainer_command(endless));
  job[0].await_output("epoch");
  job[0].signal(SIGKILL);
  EXPECT_EQ(job[1].wait().status, 1);
  EXPECT_EQ(steps_saved(), 1);
}

TEST_F(Resume, MaxRestartsResumesByItselfUntilTheyAreSpent) {
  Program program(trainer_command(endless + "--world-size 2 --max-restarts 2"));
  for (int deaths = 0; deaths < 3; ++deaths) {
    if (deaths > 0) program.await_output(fmt::format("restart {} of at most 2", deaths));
    await_a_checkpoint_after(steps_saved());
    kill(ranks_of(program).at(deaths % 2), SIGKILL);
  }
  const ProgramResult result = program.wait();
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(occurrences(result.err, "resuming after step"), 2) << result.err;
  expect_to_go_on_unchanged("--world-size 3");
}

TEST_F(Resume, MaxRestartsIsRefusedUnderAnotherLauncher) {
  std::vector<std::string> command{built("bin/lockstep-run"), "-n", "2"};
  std::ranges::copy(trainer_command(run + "--max-restarts 1"), std::back_inserter(command));
  EXPECT_TRUE(is_refusal(Program(command).wait(), {"--max-restarts", "start the job again"}));
}

}  // namespace
}  // namespace lockstep::testing
