// The trainer on hosts with little memory, with limits, and with odd file systems.
#include <fmt/ranges.h>

#include <lockstep/lockstep.h>

#include "tests/support/races.h"
#include "tests/trainers/files.h"
#include "tests/trainers/program.h"

namespace lockstep::testing {
namespace {

class Limits : public WithFiles {
 protected:
  static ProgramResult on_mock(const std::string& flags, Program::Environment mock) {
    mock["LD_PRELOAD"] = built("tests/libmock_system.so");
    return Program(trainer_command(flags), mock).wait();
  }

  static ProgramResult under(const std::string& ulimit, const std::string& flags) {
    return Program({"bash", "-c", fmt::format("ulimit {}; exec $0 {}", ulimit, flags),
                    built("bin/trainer")})
        .wait();
  }

  /// What the guard says that all ranks need together. That must be over 200 MiB.
  static double gib_needed(const std::string& flags) {
    const ProgramResult result = on_mock(flags, {{"MOCK_MEMORY_MIB", "200"}});
    const std::string before = "needs over ";
    EXPECT_TRUE(is_refusal(result, {before, "this host's memory"}));
    return std::stod(result.err.substr(result.err.find(before) + before.size()));
  }
};

// A sanitizer maps terabytes, and takes several times the memory.
constexpr const char* why_skipped = "a sanitizer changes how much memory is taken";

TEST_F(Limits, WhateverWasSavedResumesAndLoads) {
  if (under_sanitizer) GTEST_SKIP() << why_skipped;
  const std::string task =
      "--world-size 1 --hidden 2700,2700 --optimizer adamw --micro-batches 1 --data " +
      sample("plants.csv");
  const Program::Environment small{{"MOCK_MEMORY_MIB", "200"}};
  const std::string run = task + " --out " + path("run");
  EXPECT_EQ(on_mock(run + " --steps 1", small).status, 0);
  EXPECT_EQ(on_mock(run + " --steps 2 --resume", small).out, trainer(task + " --steps 2").out);
  EXPECT_EQ(on_mock("--init " + path("run") + " --evaluate " + sample("plants.csv"), small).status,
            0);
}

TEST_F(Limits, AShardedStateThatTravelsInManyPiecesResumesOnOtherRanks) {
  const std::string task =
      "--hidden 700,700 --optimizer adamw --patience 5 --data " + sample("plants.csv");
  const std::string run = task + " --resume --out " + path("run");
  result_of(run + " --steps 2 --world-size 3 --sync sharded");
  result_of(run + " --steps 3 --world-size 2 --sync sharded --backend gloo");
  EXPECT_EQ(trainer(run + " --steps 5 --world-size 2").out, trainer(task + " --steps 5").out);
}

TEST_F(Limits, ADividedModelTrainsAndResumesUnderALimitThatRefusesOneRank) {
  if (under_sanitizer) GTEST_SKIP() << why_skipped;
  const std::string task =
      "--model llama --width 384 --layers 12 --context 4 --batch-size 2 --data " +
      write("text.txt", std::string(100, 'a') + 'b') + " --resume --out " + path("run");
  const std::string limit = "-d 300000";
  EXPECT_TRUE(
      is_refusal(under(limit, task + " --world-size 1"), {"ulimit -d", "--sync fully-sharded"}));
  for (const char* layout : {"--steps 1 --tensor-parallel 4", "--steps 2 --pipeline-parallel 4",
                             "--steps 3 --world-size 4 --sync fully-sharded"}) {
    const ProgramResult result = under(limit, fmt::format("{} {}", task, layout));
    EXPECT_EQ(result.status, 0) << layout << result.err;
  }
}

TEST_F(Limits, GuardsNameTheLimitThatIsTooTight) {
  if (under_sanitizer) GTEST_SKIP() << why_skipped;
  const std::string wide = "--world-size 2 --hidden 12000,12000";
  EXPECT_TRUE(is_refusal(under("-v 1500000", wide), {"2-12000-12000-3", "ulimit -v", "--hidden"}));
  EXPECT_TRUE(is_refusal(under("-d 1500000", wide), {"ulimit -d"}));
  EXPECT_TRUE(is_refusal(on_mock(wide, {{"MOCK_MEMORY_MIB", "4000"}}), {"this host's memory"}));

  std::filesystem::resize_file(write("big/x.npy", npy("|u1", "600000, 1000", "")), 700'000'000);
  EXPECT_TRUE(
      is_refusal(under("-v 1500000", "--data " + path("big")), {"a third of", "ulimit -v"}));
}

TEST_F(Limits, TheGuardGivesEachTensorParallelRankAllOfAnUntiedHead) {
  if (under_sanitizer) GTEST_SKIP() << why_skipped;
  const std::string data = write("tokens.bin", bytes_of(std::vector<std::uint16_t>(100, 1)));
  const auto gib_for = [&](bool tied, const char* layout) {
    const nn::LlamaConfig config{.vocabulary = 1 << 17,
                                 .context = 4,
                                 .width = 64,
                                 .layers = 2,
                                 .tied = tied,
                                 .deviation = 0};
    for (const auto& [name, bytes] : llama_files(config, std::nullopt))
      write("llama/" + name, bytes);
    save_model(nn::Model(nn::make_llama(config)), path("llama/model.safetensors"), std::nullopt);
    return gib_needed(fmt::format("--init {} --data {} --batch-size 999 --micro-batches 1 {}",
                                  path("llama"), data, layout));
  };
  // The head has 1/32 GiB. Its gradient and each of AdamW's two arrays have as much, on 4 ranks.
  const char* const sliced = "--tensor-parallel 4";
  EXPECT_NEAR(gib_for(false, sliced) - gib_for(true, sliced), 4 * 4.0 / 32, 0.02);
  // The last stage has a head as large in either case.
  const char* const staged = "--pipeline-parallel 2";
  EXPECT_NEAR(gib_for(false, staged), gib_for(true, staged), 0.02);
}

TEST_F(Limits, TheGuardDividesTheSlicedActivationsAmongTensorParallelRanks) {
  if (under_sanitizer) GTEST_SKIP() << why_skipped;
  const std::string data = write("text.txt", std::string(1000, 'a') + 'b');
  for (const char* model : {"gpt", "llama"}) {
    const std::string task =
        fmt::format("--model {} --data {} --slices 4 --batch-size 100000", model, data);
    // Each rank keeps all values between the branches, which are about a quarter.
    EXPECT_NEAR(
        gib_needed(task + " --tensor-parallel 4") / 4 / gib_needed(task + " --world-size 1"), 0.42,
        0.04);
  }
}

TEST_F(Limits, TheAdviceOnALargeFileFitsWhatTheFileIsFor) {
  if (under_sanitizer) GTEST_SKIP() << why_skipped;
  const Program::Environment small{{"MOCK_MEMORY_MIB", "100"}};
  const std::string blanks(std::size_t{10} << 20, ' ');
  EXPECT_TRUE(is_refusal(on_mock("--model gpt --data " + write("book.txt", blanks), small),
                         {"book.txt would take over a third of", "as a .bin file"}));

  for (const std::string name : {"config.json", "tokenizer.json"}) {
    const std::string folder = "large-" + name;
    const std::string file = fmt::format("{}/{}", folder, name);
    std::filesystem::copy(sample("format-1-gpt"), path(folder));
    write(file, read_file(path(file)) + blanks.substr(0, 2 << 20));
    EXPECT_TRUE(is_refusal(on_mock("--generate 1 --init " + path(folder), small),
                           {name + " would take over a third of", "copy it again"}));
  }
}

TEST_F(Limits, RecordsThatAreSmallInTheirFileButLargeInMemoryAreRefused) {
  if (under_sanitizer) GTEST_SKIP() << why_skipped;
  const auto train = [&](const std::string& records) {
    return on_mock("--model gpt --width 8 --layers 1 --context 4 --steps 1 --world-size 1 --data " +
                       write("a.json", records),
                   {{"MOCK_MEMORY_MIB", "100"}});
  };
  const auto many = [](const char* part, std::size_t count) {
    return fmt::to_string(fmt::join(std::vector(count, part), ""));
  };
  const Phrases one_record{"a.json has a record whose values would take over a third"};
  EXPECT_TRUE(is_refusal(train(R"({"text":"a","x":[)" + many("1,", 300'000) + "1]}"), one_record));
  EXPECT_TRUE(is_refusal(train("[" + many("[", 300'000)), one_record));
  EXPECT_TRUE(is_refusal(train("[" + many(R"("a",)", 300'000) + R"("b"])"),
                         {"and the records before it would take over a third", ".bin file"}));
  // As many values are fine if they are in several records, or in a string.
  const std::string record = R"({"text":"abcd","x":[)" + many("1,", 10'000) + "1]}";
  EXPECT_EQ(train(many(record.c_str(), 30)).status, 0);
  EXPECT_EQ(train("[" + many((record + ",").c_str(), 30) + record + "]").status, 0);
  EXPECT_EQ(train(R"({"text":")" + many("[,", 300'000) + R"("})").status, 0);
}

TEST_F(Limits, AGuardNamesTheCgroupsLimit) {
  // Made-up files hide the real ones, in a mount namespace of the test's own.
  const std::string limit =
      "mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory && "
      "echo 300000000 | tee memory.max > memory/memory.limit_in_bytes";
  if (Program({"unshare", "-m", "sh", "-c", limit}).wait().status != 0 ||
      read_file("/proc/self/cgroup").empty())
    GTEST_SKIP() << "needs root, for a mount namespace, and cgroups";
  EXPECT_TRUE(is_refusal(Program({"unshare", "-m", "sh", "-c",
                                  limit + " && exec $0 --hidden 6000,6000", built("bin/trainer")})
                             .wait(),
                         {"cgroup allows is 0.28 GiB"}));
}

TEST_F(Limits, DataIsSharedIfALimitOnFilesAllowsItAndElseThereIsAWarning) {
  const std::string flags =
      "--world-size 2 --backend gloo --epochs 20 --data " + sample("plants.csv");
  const ProgramResult shared = under("-f 100000000", flags);
  EXPECT_THAT(shared.err, Not(HasSubstr("could not be shared")));
  // The limit would also cut off the file that collects the messages, so only warnings are kept.
  const std::string warnings =
      under("-f 3", flags + " 2>&1 >" + path("result") + " | grep warning").out;
  EXPECT_TRUE(says(warnings, {"could not be shared", "File too large", "2 ranks hold a copy"}));
  EXPECT_EQ(read_file(path("result")), shared.out);
}

TEST_F(Limits, ARunIsSavedOnAMountedObjectStore) {
  const std::string run = "--hidden 8 --resume --trace --out " + path("run");
  const Program::Environment store{{"MOCK_OBJECT_STORE", "1"}};
  EXPECT_EQ(on_mock(run + " --steps 3", store).status, 0);
  EXPECT_EQ(on_mock(run + " --steps 6", store).out, trainer("--hidden 8 --steps 6").out);
  EXPECT_TRUE(says(read_file(path("run/metrics.jsonl")), {R"("step":3)", R"("step":6)"}));
}

TEST_F(Limits, WhatOnlyLooksLikeAPathIsRefused) {
  for (const char* flags : {"--out s3://bucket/run", "--out gs:/bucket",
                            "--data https://example.invalid/a.csv", "--init hf://a/b"})
    EXPECT_TRUE(is_refusal(trainer(flags), {"is a URL"})) << flags;
  EXPECT_TRUE(is_refusal(trainer("'--out=~/run'"), {"~/run", "$HOME"}));
  EXPECT_EQ(trainer("--steps 1 --out " + path("12:30/a:/b")).status, 0);
}

TEST_F(Limits, AClosedStandardOutputIsNamed) {
  for (const Program::Environment& launcher :
       {Program::Environment{}, {{"RANK", "0"}, {"WORLD_SIZE", "1"}}}) {
    const ProgramResult result = Program(trainer_command("--steps 1 >&-"), launcher).wait();
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.err, HasSubstr("cannot write to standard output: it is closed"));
  }
  EXPECT_EQ(trainer("--steps 1 <&- 2>&-").out, trainer("--steps 1").out);
}

}  // namespace
}  // namespace lockstep::testing
