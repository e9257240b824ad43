// What may differ when a run is resumed, and what is refused.
#include "tests/trainers/resume.h"

#include "tests/support/by_hand.h"

namespace lockstep::testing {
namespace {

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

}  // namespace
}  // namespace lockstep::testing
