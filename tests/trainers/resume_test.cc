// Runs that are killed, stopped, starved of disk, and resumed.
#include <sys/mount.h>
#include <sys/stat.h>

#include <csignal>
#include <random>

#include <fmt/format.h>

#include <lockstep/trainers/gradient_sync.h>

#include "tests/support/by_hand.h"
#include "tests/trainers/files.h"
#include "tests/trainers/program.h"
#include "trainers/runs/checkpoint_file.h"
#include "trainers/runs/save_clock.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

class Resume : public WithFiles {
 protected:
  // Everything that has state or depends on the step. An epoch is 71 steps.
  const std::string task =
      "--hidden 24,16 --dropout 0.1 --optimizer adamw --schedule cosine --warmup-steps 9 "
      "--clip-norm 1 ";
  const std::string run = task + "--out " + path("run") + " ";
  const std::string endless = run + "--epochs 100000 ";

  std::vector<fs::path> checkpoints() const {
    std::vector<fs::path> found;
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(path("run"), ignored)) {
      if (entry.path().filename().string().starts_with("checkpoint-")) found.push_back(entry);
    }
    std::ranges::sort(found);
    return found;
  }

  std::int64_t steps_saved() const {
    const std::vector<fs::path> found = checkpoints();
    return found.empty() ? 0 : std::stoll(found.back().filename().string().substr(11));
  }

  void await_a_checkpoint_after(std::int64_t steps) const {
    for (int look = 0; look < 60'000 && steps_saved() <= steps; ++look) sleep_for(0.001);
    ASSERT_GT(steps_saved(), steps);
  }

  /// Resumes for a few steps, and compares with a run that nothing disturbed.
  void expect_to_go_on_unchanged(const std::string& flags) const {
    const std::string end = fmt::format("--epochs 100000 --steps {} ", steps_saved() + 30);
    const json resumed = result_of(run + end + "--resume " + flags);
    const json straight = result_of(task + end + "--world-size 1");
    for (const char* field : {"digest", "steps", "train_loss", "test_loss"})
      EXPECT_EQ(resumed.at(field), straight.at(field));
  }

  static std::vector<int> ranks_of(const Program& launcher) {
    std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", launcher.pid()));
    return {std::istream_iterator<int>(children), {}};
  }
};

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

TEST_F(Resume, WhatAKillLeftHalfWrittenIsRemoved) {
  result_of(run + "--steps 1");
  const std::string litter = write("run/.any name.json.0bf3542750cf.partial", "");
  const std::string users = write("run/.notes.partial", "");
  result_of(run + "--steps 1 --resume");
  EXPECT_FALSE(fs::exists(litter));
  EXPECT_TRUE(fs::exists(users));
}

TEST_F(Resume, MoreRanksThanTheDefaultKeepsBusyAreRefusedUnlessTheRunHasBegun) {
  const std::string flags = run + "--steps 2 --resume ";
  EXPECT_TRUE(is_refusal(trainer(flags + "--world-size 9"), {"Give --micro-batches 9, and keep"}));
  EXPECT_TRUE(is_refusal(trainer(flags + "--world-size 9 --batch-size 4"),
                         {"--micro-batches 9 and a --batch-size of at least 9"}));
  result_of(flags + "--steps 1 --world-size 1");
  const std::string digest = trainer(task + "--steps 2").out;
  EXPECT_EQ(trainer(flags + "--world-size 9").out, digest);
  EXPECT_EQ(trainer(task + "--steps 2 --world-size 9 --micro-batches 8").out, digest);
  for (const char* few : {"--batch-size 1", "--micro-batches 1"})
    EXPECT_EQ(result_of(task + "--steps 1 " + few).at("world_size"), 1);
}

// An hour of steps, on clocks that disagree, and with only rank 0 paying for each save.
LOCKSTEP_TEST(SaveClock, RanksAgreeToSaveEveryFewMinutesInUnderThreePercentOfTheTime, 2) {
  for (const auto& [step_seconds, save_seconds, epoch] :
       {std::tuple{0.1, 0.01, 1'000'000}, {7, 4, 1'000'000}, {0.1, 0.2, 3}}) {
    double now = 0;
    detail::SaveClock clock(world, [&] { return Seconds(now * (1 - (0.1 * world.rank()))); });
    double saving = 0;
    double saved_at = 0;
    std::int64_t sum_of_saved_steps = 0;
    for (int step = 1; step * step_seconds < 3600; ++step) {
      now += step_seconds;
      ASSERT_LT(now - saved_at, 180);
      if (!clock.is_due(step % epoch == 0)) continue;
      clock.time([&, cost = save_seconds] { now += world.rank() == 0 ? cost : 0; });
      saving += save_seconds;
      saved_at = now;
      sum_of_saved_steps += step;
    }
    EXPECT_LT(saving, 0.03 * now);
    std::vector<std::int64_t> sums(2);
    world.all_gather(sum_of_saved_steps, sums);
    EXPECT_EQ(sums[0], sums[1]);
  }
}

TEST_F(Resume, AModelThatItsRunHasPassedGetsAWarning) {
  const auto from_it = [&] { return trainer("--steps 1 --init " + path("run")); };
  const std::string model = path("run/model.safetensors");
  result_of(run + "--steps 3");
  const std::string early = read_file(model);
  EXPECT_THAT(from_it().err, Not(HasSubstr("warning")));
  write("run/checkpoint-000000999.safetensors", "damaged");
  EXPECT_THAT(from_it().err, Not(HasSubstr("warning")));
  const std::string early_report = read_file(path("run/report.html"));
  result_of(run + "--steps 5 --resume");
  write("run/model.safetensors", early);
  write("run/report.html", early_report);
  EXPECT_TRUE(says(from_it().err, {"is from step 3", "checkpoint of step 5", "--resume"}));
  result_of(run + "--steps 1 --resume");
  EXPECT_THAT(from_it().err, Not(HasSubstr("warning")));
  EXPECT_THAT(read_file(path("run/report.html")), HasSubstr("<dt>steps</dt><dd>5</dd>"));
  fs::remove(model);
  EXPECT_TRUE(says(from_it().err, {"no model yet", "checkpoint-000000005"}));
  EXPECT_TRUE(is_refusal(trainer("--init " + model), {"checkpoint of step 5", "--resume"}));
}

TEST_F(Resume, ARunWithNoModelYetGivesItEvenIfItsSamplesHaveChanged) {
  std::string text;
  for (int line = 0; line < 40; ++line) text += "one step after another\n";
  const std::string flags =
      "--model gpt --layers 1 --heads 1 --width 8 --context 8 --total-steps 9 "
      "--world-size 2 --out " +
      path("run") + " --data ";
  const std::string own = flags + write("own.txt", text);
  const std::string other = flags + write("other.txt", text + text) + " --resume";
  const json digest = result_of(own + " --steps 5").at("digest");
  EXPECT_TRUE(is_refusal(trainer(other + " --steps 1"), {"cannot resume"}));

  fs::remove(path("run/model.safetensors"));
  EXPECT_TRUE(is_refusal(trainer(other), {"cannot resume"}));
  const ProgramResult written = trainer(other + " --steps 1 --json");
  EXPECT_TRUE(says(written.err, {"the data is not what the run began with"}));
  EXPECT_EQ(json::parse(written.out).at("digest"), digest);
  EXPECT_TRUE(fs::exists(path("run/model.safetensors")));
  EXPECT_TRUE(is_refusal(trainer(other), {"cannot resume"}));
  EXPECT_EQ(result_of(own + " --resume").at("steps"), 9);
}

TEST_F(Resume, AForgottenFlagForTheDataIsNamedByItsEffect) {
  const std::string table =
      "--steps 1 --resume --out " + path("run") + " --data " + sample("plants.csv");
  result_of(table + " --target 1");
  EXPECT_TRUE(is_refusal(trainer(table), {"the target was", "and is now 'species'"}));
  EXPECT_TRUE(is_refusal(trainer(table + " --target 1 --ignore species"),
                         {"column 'species' was a category and is now left out"}));
  EXPECT_TRUE(is_refusal(trainer(table + " --target 1 --missing fill"),
                         {"--missing was refuse or drop and is now fill"}));
  EXPECT_THAT(read_file(path("run/report.html")), HasSubstr("--target 1"));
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

TEST_F(Resume, WithNoCheckpointItStartsAfreshAndAFinishedRunStaysAsItIs) {
  const ProgramResult first = trainer(run + "--epochs 1 --resume");
  EXPECT_TRUE(says(first.err, {"no checkpoint yet"}));
  EXPECT_EQ(first.out, trainer(task + "--epochs 1").out);
  const std::string model = read_file(path("run/model.safetensors"));
  const std::string report = read_file(path("run/report.html"));
  const ProgramResult second = trainer(run + "--epochs 1 --resume");
  EXPECT_EQ(second.out, first.out);
  EXPECT_TRUE(says(first.err, {"saved model.safetensors and report.html in"}));
  EXPECT_TRUE(says(second.err, {"saved model.safetensors in"}));
  EXPECT_EQ(read_file(path("run/model.safetensors")), model);
  EXPECT_EQ(read_file(path("run/report.html")), report);
}

TEST_F(Resume, TheMicroBatchCountComesFromTheCheckpoint) {
  result_of(run + "--micro-batches 3 --steps 5");
  EXPECT_EQ(trainer(run + "--resume --steps 9").out,
            trainer(task + "--micro-batches 3 --steps 9").out);
}

TEST_F(Resume, WhatWouldChangeTheResultIsRefusedByName) {
  result_of(run + "--steps 5");
  for (const auto& [flags, phrases] : std::map<std::string, Phrases>{
           {"--lr 0.5 --seed 3", {"--lr was 0.001 and is now 0.5", "--seed was 0 and is now 3"}},
           {"--epochs 4", {"--epochs was 5"}},
           {"--hidden 24", {"--hidden was 24,16"}},
           {"--micro-batches 4", {"--micro-batches was 8"}},
           {"--data " + sample("plants.csv"), {"data was 18000 + 3000 samples"}}}) {
    EXPECT_TRUE(is_refusal(trainer(fmt::format("{} --resume {}", run, flags)), phrases));
  }
  EXPECT_TRUE(says(trainer(run + "--resume --epochs 6 --steps 9").err,
                   {"--epochs 6 stretches", "after step 5"}));
}

TEST_F(Resume, ADamagedCheckpointFallsBackToTheOneBefore) {
  result_of(endless + "--steps 30 --checkpoint-every 10");
  ASSERT_EQ(checkpoints().size(), 2);
  const std::string good = read_file(checkpoints().back());
  std::string flipped = good;
  flipped[good.size() - 99] ^= 1;
  const std::string expected = trainer(task + "--epochs 100000 --steps 30").out;
  for (const std::string& damaged : {flipped, good.substr(0, good.size() / 2), std::string(),
                                     replaced(good, R"("steps":"30")", R"("steps":"20")")}) {
    write(checkpoints().back(), damaged);
    const ProgramResult result = trainer(endless + "--steps 30 --resume");
    EXPECT_TRUE(
        says(result.err, {"warning:", "checkpoint-000000030", "falling back", "after step 20"}));
    EXPECT_EQ(result.out, expected);
  }
  for (const fs::path& file : checkpoints()) write(file, flipped);
  EXPECT_TRUE(is_refusal(trainer(endless + "--resume"), {"no checkpoint is intact"}));
  EXPECT_EQ(checkpoints().size(), 2);
}

TEST_F(Resume, AFileSizeLimitLosesNothing) {
  result_of(endless + "--steps 10");
  const ProgramResult result =
      Program({"sh", "-c", "ulimit -f 8; exec $0 --resume --world-size 2 " + endless,
               built("bin/trainer")})
          .wait();
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(says(result.err, {"cannot write", "checkpoint-000000071", "File too large"}));
  expect_to_go_on_unchanged("");
}

TEST_F(Resume, AFullDiskLosesNothing) {
  // Asked first, because in a chroot a process loses its own path with its mount namespace.
  ASSERT_TRUE(fs::exists(built("bin/trainer")));
  fs::create_directory(path("run"));
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("tmpfs", path("run").c_str(), "tmpfs", 0, "size=1m") != 0) {
    GTEST_SKIP() << "needs to mount a small disk, as root";
  }
  result_of(endless + "--steps 10");
  for (const int room : {0, 8192, 16384}) {
    const std::string filler = write("run/filler", std::string(1 << 20, 'x'));
    fs::resize_file(filler, fs::file_size(filler) - room);
    const ProgramResult result = trainer(endless + "--resume");
    EXPECT_EQ(result.status, 1);
    EXPECT_TRUE(says(result.err, {"cannot write", "No space left"}));
    EXPECT_THAT(read_file(path("run/metrics.jsonl")), HasSubstr("test_loss"));
  }
  fs::remove(path("run/filler"));
  expect_to_go_on_unchanged("");
  umount(path("run").c_str());
}

TEST_F(Resume, ARunIsNeverOverwrittenOrShared) {
  {
    const Program first(trainer_command(endless + "--world-size 1"));
    await_a_checkpoint_after(0);
    EXPECT_TRUE(is_refusal(trainer(endless + "--resume"), {"another job is using"}));
  }
  expect_to_go_on_unchanged("");
  EXPECT_TRUE(is_refusal(trainer(endless), {"already holds a run", "--resume"}));
  for (const fs::path& file : checkpoints()) fs::remove(file);
  EXPECT_TRUE(is_refusal(trainer(endless + "--resume"), {"a model but no checkpoint"}));
  EXPECT_TRUE(is_refusal(trainer("--out " + write("file", "mine")), {"cannot be made"}));
}

TEST_F(Resume, ADivergedRunKeepsItsLastGoodCheckpoint) {
  const std::string flags =
      "--hidden 8 --lr 1000 --checkpoint-every 1 --world-size 2 --out " + path("run");
  const ProgramResult result = trainer(flags);
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(says(result.err, {"diverged"}));
  ASSERT_GT(steps_saved(), 0);
  EXPECT_FALSE(fs::exists(path("run/model.safetensors")));
  EXPECT_TRUE(says(trainer(flags + " --resume").err,
                   {fmt::format("resuming after step {}", steps_saved())}));
}

TEST_F(Resume, OnlyRankZeroNeedsTheFolder) {
  result_of(run + "--steps 10");
  JobByHand job(2);
  job.start(0, trainer_command(run + "--steps 20 --resume"));
  job.start(1, trainer_command(task + "--steps 20 --resume --out " + path("elsewhere")));
  EXPECT_EQ(job.wait().front().out, trainer(task + "--steps 20").out);
  EXPECT_FALSE(fs::exists(path("elsewhere")));
}

TEST_F(Resume, RanksWithOtherDataOrSettingsAreRefusedBeforeTheFirstStep) {
  const std::string flags = "--data " + sample("plants.csv");
  const std::string edited =
      write("edited.csv", replaced(read_file(sample("plants.csv")), "shade", "sun"));
  for (const auto& [other, difference] :
       std::map<std::string, std::string>{{"--data " + edited, "data"},
                                          {"", "data"},
                                          {flags + " --momentum 0.5", "--momentum"},
                                          {flags + " --out x", "--out"}}) {
    JobByHand job(3);
    for (int rank = 0; rank < 3; ++rank)
      job.start(rank, trainer_command(rank == 1 ? other : flags));
    const std::vector<ProgramResult> results = job.wait();
    for (const ProgramResult& result : results) EXPECT_NE(result.status, 0);
    EXPECT_TRUE(says(results[0].err, {difference, "rank 1"}));
    EXPECT_THAT(results[0].err, Not(HasSubstr("epoch 1")));
  }
}

TEST_F(Resume, ACheckpointOfFormatOneStillOpens) {
  fs::copy(sample("format-1"), path("run"));
  fs::remove(path("run/model.safetensors"));
  const std::string flags =
      "--data " + sample("plants.csv") +
      " --hidden 8 --dropout 0.1 --optimizer adamw --lr 0.02 --batch-size 32 --epochs 10 ";
  const ProgramResult resumed = trainer(flags + "--json --resume --out " + path("run"));
  EXPECT_TRUE(
      says(resumed.err, {"resuming after step 23", "an older arithmetic", "digest will differ"}));
  // It began with a last batch of 2 in each epoch, so no new run ends with the same loss.
  EXPECT_TRUE(says(resumed.err, {"version 1 with even batches"}));
  EXPECT_EQ(json::parse(resumed.out).at("steps"), 60);
  EXPECT_NEAR(json::parse(resumed.out).at("test_loss"), 0.265799, 1e-5);
}

TEST_F(Resume, ACheckpointRecordsItsArithmetic) {
  result_of(run + "--steps 5");
  EXPECT_EQ(detail::Safetensors(checkpoints().back()).metadata("arithmetic"), "1");
  EXPECT_THAT(trainer(run + "--steps 6 --resume").err, Not(HasSubstr("arithmetic")));
}

TEST_F(Resume, ASettingThatOnlyANewerLockstepKnowsIsRefused) {
  result_of(run + "--steps 5");
  const fs::path file = checkpoints().back();
  const std::string bytes = read_file(file);
  EXPECT_THAT(bytes, HasSubstr("\"preprocessing\""));
  const detail::Safetensors saved(file, bytes);
  detail::NamedArrays arrays;
  for (const auto& [name, entry] : saved.entries()) arrays.emplace_back(name, saved.buffer(name));
  detail::Metadata metadata = saved.metadata();
  metadata["setting.--label-smoothing"] = "0.1";
  detail::save_safetensors(file, arrays, metadata);
  metadata["checksum"] = detail::checksum_of(detail::Safetensors(file));
  detail::save_safetensors(file, arrays, metadata);
  EXPECT_TRUE(
      is_refusal(trainer(run + "--resume"), {"--label-smoothing was 0.1 and is now not given"}));
}

TEST_F(Resume, ARunWhoseDataTheFirstReleaseMisreadGoesOnAsItBegan) {
  // Each with the test loss that the first release ended with, after its five epochs.
  for (const auto& [name, data, loss] :
       {std::tuple{"totals", "totals.csv", 0.1471859}, {"times", "times.npz", 0.1974617}}) {
    const std::string folder = sample("format-1-misread/");
    fs::copy(folder + name, path(name));
    const std::string flags =
        fmt::format("--data {}{} --hidden 3 --resume --out {}", folder, data, path(name));
    if (name == std::string("totals")) {
      EXPECT_TRUE(is_refusal(trainer(flags + " --target area"), {"column 'area' in another way"}));
    }
    result_of(flags + " --steps 3");
    const json result = result_of(flags);
    EXPECT_EQ(result.at("steps"), 5);
    EXPECT_NEAR(result.at("test_loss"), loss, 1e-5) << name;
  }
}

}  // namespace
}  // namespace lockstep::testing
