// When a run saves, and how its folder stands up to damage, a full disk and other jobs.
#include <sys/mount.h>

#include "tests/support/by_hand.h"
#include "tests/trainers/resume.h"
#include "trainers/runs/checkpoint_store.h"

namespace lockstep::testing {
namespace {

TEST_F(Resume, WhatAKillLeftHalfWrittenIsRemoved) {
  result_of(run + "--steps 1");
  const std::string litter = write("run/.any name.json.0bf3542750cf.partial", "");
  const std::string users = write("run/.notes.partial", "");
  result_of(run + "--steps 1 --resume");
  EXPECT_FALSE(fs::exists(litter));
  EXPECT_TRUE(fs::exists(users));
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

}  // namespace
}  // namespace lockstep::testing
