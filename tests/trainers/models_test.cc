// The trainer program with its CNN, its GPT and its Llama.
#include <fmt/format.h>

#include <lockstep/lockstep.h>

#include "tests/support/length.h"
#include "tests/support/races.h"
#include "tests/trainers/model_data.h"
#include "tests/trainers/program.h"

namespace lockstep::testing {
namespace {

class Models : public WithModelData {
 protected:
  std::string small_cnn() const {
    return "--model cnn --channels 3,4 --hidden 6 --batch-size 16 --data " +
           write_images("images", made_up_images(100, 8, 3));
  }
  std::string small_gpt() const {
    return "--model gpt --layers 1 --heads 2 --width 8 --context 12 --dropout 0.1 --data " +
           write("text.txt", made_up_text(3000));
  }
  std::string small_llama() const { return replaced(small_gpt(), "gpt", "llama --kv-heads 1"); }

  /// Returns the copy.
  std::string copy_of(const std::string& name) const {
    std::filesystem::remove_all(path(name));
    std::filesystem::copy(sample(name), path(name));
    return path(name);
  }

  const std::string gpt2_ = sample("tiny-gpt2");
};

TEST_F(Models, EachHasOneDigestAtAnyWorldSizeUnderEveryStrategy) {
  for (const auto& [task, digest] : pinned_runs()) {
    for (const std::string& sync : sync_strategies()) {
      for (const char* job : {"1", "3 --backend gloo", "8 --backend shm"})
        EXPECT_EQ(
            result_of(fmt::format("{} --sync {} --world-size {}", task, sync, job)).at("digest"),
            digest)
            << task << sync << job;
    }
  }
}

TEST_F(Models, EachHasThatDigestInEveryLayout) {
  for (const auto& [task, digest] : pinned_runs()) {
    std::vector<std::string> layouts{"--world-size 3 --sync fully-sharded",
                                     "--pipeline-parallel 3"};
    if (task.starts_with("--model llama"))
      layouts.emplace_back(
          "--world-size 8 --tensor-parallel 2 --pipeline-parallel 2 --sync fully-sharded");
    for (const std::string& layout : layouts)
      EXPECT_EQ(result_of(fmt::format("{} {}", task, layout)).at("digest"), digest)
          << task << layout;
  }
}

TEST_F(Models, AnyLayoutResumesAnyOtherAndSavesTheFilesOfOneProcess) {
  for (const std::string& task : {small_cnn() + " --patience 3", small_gpt() + " --slices 2"}) {
    const TemporaryDirectory folder;
    const std::string slices = task.starts_with("--model gpt") ? " --tensor-parallel 2" : "";
    const std::string run = fmt::format("{} --resume --out {}/a", task, folder.path().string());
    const ProgramResult first =
        trainer(fmt::format("{}{} --steps 3 --pipeline-parallel 2 --verify --trace", run, slices));
    EXPECT_TRUE(says(first.err, {"layout: 1 replica x 2 stages", "verified 3 steps",
                                 "peak memory of each rank: "}));
    EXPECT_THAT(read_file(folder.path() / "a/trace.json"), HasSubstr("backward"));
    result_of(run + " --steps 5 --world-size 1");
    result_of(fmt::format("{}{} --steps 9 --world-size 4 --sync fully-sharded --backend gloo", run,
                          slices));
    result_of(fmt::format("{} --steps 9 --world-size 1 --out {}/b", task, folder.path().string()));
    EXPECT_EQ(read_file(folder.path() / "a/model.safetensors"),
              read_file(folder.path() / "b/model.safetensors"));
    const auto on_model = [&](const char* name) {
      const std::string page = read_file(folder.path() / name / "report.html");
      const std::size_t begin = page.find(slices.empty() ? "Confusion matrix" : "wrote by itself");
      return page.substr(begin, page.find("</section>", begin) - begin);
    };
    EXPECT_EQ(on_model("a"), on_model("b"));
  }
}

TEST_F(Models, EachRankOfALayoutReadsItsOwnPartOfAFolder) {
  const std::string task = fmt::format("--init {} --slices 2 --context 8 --steps 2 --data {}",
                                       gpt2_, write("text.txt", made_up_text(3000)));
  EXPECT_EQ(
      result_of(task +
                " --world-size 8 --tensor-parallel 2 --pipeline-parallel 2 --sync fully-sharded")
          .at("digest"),
      result_of(task + " --world-size 1").at("digest"));
}

TEST_F(Models, SlicesBelongToARunAndNotToItsWeights) {
  const std::string run = small_gpt() + " --steps 2 --slices 2 --out " + path("run");
  const ProgramResult first =
      trainer(run + " --tensor-parallel 2 --pipeline-parallel 2 --sum-order any --verify");
  EXPECT_TRUE(says(first.err, {"verified 2 steps", "stages will mostly wait"}));
  const std::string again = small_gpt() + " --steps 2 --init " + path("run");
  EXPECT_EQ(result_of(again + "/checkpoint-000000002.safetensors").at("digest"),
            result_of(again).at("digest"));
}

TEST_F(Models, ALayoutThatCannotWorkIsRefusedWithTheFlagsOfOneThatCan) {
  EXPECT_TRUE(is_refusal(trainer(small_gpt() + " --tensor-parallel 2"),
                         {"with more --slices", "use --sync fully-sharded"}));
  EXPECT_TRUE(is_refusal(trainer(small_gpt() + " --slices 2 --world-size 4 --tensor-parallel 4"),
                         {"--tensor-parallel 2 with --pipeline-parallel 1"}));
  EXPECT_TRUE(is_refusal(Program(trainer_command("--pipeline-parallel 2 --min-world-size 1"),
                                 {{"TMPDIR", path("none")}})
                             .wait(),
                         {"TMPDIR"}));
  EXPECT_TRUE(is_refusal(trainer(small_gpt() + " --slices 3"), {"--slices can be at most 2"}));
  EXPECT_TRUE(
      is_refusal(trainer("--world-size 3 --pipeline-parallel 2"), {"Start a multiple of 2"}));
}

// Digests.without_vectors does the same for small models, on every change.
TEST_F(Models, EachHasThatDigestAtEveryVectorWidth) {
  if (!wants_long_runs()) GTEST_SKIP() << "./dev machines runs this";
  for (const auto& [task, digest] : pinned_runs()) {
    for (const char* vectors : {vector_instructions() == "avx512" ? "avx2" : "", "none"}) {
      EXPECT_EQ(Program(trainer_command(task + " --world-size 2"), {{"LOCKSTEP_VECTORS", vectors}})
                    .wait(Seconds(280))
                    .out,
                "digest " + digest + "\n");
    }
  }
}

TEST_F(Models, EachIsVerifiedTracedAndResumedOnOtherRanks) {
  for (const std::string& task : {small_cnn(), small_gpt(), small_llama()}) {
    const TemporaryDirectory folder;
    const std::string run = fmt::format("{} --resume --out {}", task, folder.path().string());
    const ProgramResult first = trainer(run + " --steps 4 --world-size 3 --verify --trace");
    EXPECT_THAT(first.err, HasSubstr("verified 4 steps"));
    EXPECT_THAT(read_file(folder.path() / "trace.json"), HasSubstr("backward"));
    EXPECT_EQ(
        result_of(run +
                  " --steps 25 --world-size 2 --sync master-worker --backend gloo --recompute")
            .at("digest"),
        result_of(task + " --steps 25 --world-size 1").at("digest"));
    EXPECT_TRUE(is_refusal(trainer(run + " --dropout 0.5"), {"--dropout was"}));
    EXPECT_TRUE(is_refusal(trainer("--resume --out " + folder.path().string()), {"--model was"}));
  }
}

TEST_F(Models, TheSamplesOfEachStillOpenAndResume) {
  for (const auto& [name, task] : {std::pair("format-1-cnn", small_cnn()),
                                   {"format-1-gpt", small_gpt()},
                                   {"format-1-llama", small_llama()}}) {
    const ProgramResult resumed =
        trainer(fmt::format("{} --steps 9 --resume --out {}", task, copy_of(name)));
    EXPECT_THAT(resumed.err, HasSubstr("step 7"));
    EXPECT_EQ(resumed.out, trainer(task + " --steps 9").out);
    const std::string score = " --evaluate " + task.substr(task.rfind(' '));
    result_of(fmt::format("{} --steps 7 --out {}-anew", task, path(name)));
    EXPECT_EQ(result_of("--init " + sample(name) + score),
              result_of("--init " + path(name) + "-anew" + score));
  }
}

TEST_F(Models, ACnnLearnsFromImagesInAnyLayoutAndPredicts) {
  const Tensor colour = made_up_images(200, 8, 3);
  const std::string task = "--model cnn --batch-size 20 --data ";
  const json last = result_of(task + write_images("last", colour) + " --out " + path("run"));
  EXPECT_EQ(last.at("test_accuracy"), 1);
  EXPECT_EQ(last.at("steps"), 8 * 9);
  const std::string first = write_images("first", colour.transpose(1, 3).transpose(2, 3));
  EXPECT_EQ(result_of(task + first).at("digest"), last.at("digest"));
  EXPECT_EQ(result_of("--init " + path("run") + " --evaluate " + first).at("test_accuracy"), 1);
  EXPECT_THAT(trainer("--init " + path("run") + " --predict " + first + "/x.npy").out,
              ::testing::ContainsRegex("\n3,(0\\.9|1\\.0)"));

  const Tensor grey = made_up_images(40, 8, 1);
  EXPECT_EQ(result_of(task + write_images("three", grey.select(3, 0))).at("digest"),
            result_of(task + write_images("four", grey)).at("digest"));
  EXPECT_TRUE(is_refusal(trainer("--init " + path("run") + " --evaluate " + path("four")),
                         {"8 x 8 x 1", "3 channels"}));
  EXPECT_TRUE(is_refusal(trainer(task + write_images("flat", grey.reshape({40, 64}))),
                         {"needs images", "(40, 64)"}));
  EXPECT_TRUE(
      is_refusal(trainer(task + path("four") + " --channels 2,2,2,2"), {"8 x 8 cannot be halved"}));
  EXPECT_TRUE(is_refusal(trainer(task + sample("plants.csv")), {"a CNN needs images"}));
}

TEST_F(Models, AGptLearnsATextAndWritesLikeIt) {
  const json result = result_of(
      small_gpt() + " --width 32 --dropout 0 --lr 0.01 --total-steps 300 --out " + path("run"));
  EXPECT_LT(result.at("test_loss"), 0.6);
  EXPECT_GT(result.at("tokens_per_second"), result.at("samples_per_second"));
  const std::string init = "--init " + path("run");
  EXPECT_EQ(trainer(init + " --prompt 'Zoë pai' --generate 4 --temperature 0").out,
            "Zoë paints \n");
  const std::string sampled = trainer(init + " --generate 200 --seed 1").out;
  EXPECT_EQ(trainer(init + " --generate 200 --seed 1").out, sampled);
  EXPECT_NE(trainer(init + " --generate 200 --seed 2").out, sampled);
  const std::string report = read_file(path("run/report.html"));
  EXPECT_THAT(report, HasSubstr("a &#60;b&#62;."));
  EXPECT_THAT(report, Not(HasSubstr("a <b>.")));
  EXPECT_TRUE(says(report, {"adamw", "the number of steps in an epoch"}));
  EXPECT_THAT(report, Not(HasSubstr("--momentum")));
  EXPECT_TRUE(is_refusal(trainer(init + " --prompt Quiz"), {"--prompt has 'Q'"}));
}

TEST_F(Models, ALlamaLearnsCompletionsAndStopsAtTheirEnd) {
  std::string records;
  for (int i = 0; i < 60; ++i) {
    records += json{{"prompt", fmt::format("{}{} is", std::string(i % 7, 'a'), i % 2)},
                    {"completion", i % 2 == 0 ? " even" : " rather odd"}}
                   .dump() +
               "\n";
  }
  const std::string task = fmt::format(
      "--model llama --layers 1 --width 32 --lr 0.01 --total-steps 150 --tokenizer {} --data {}",
      gpt2_, write("pairs.jsonl", records));
  const json result = result_of(task + " --world-size 3 --out " + path("run"));
  EXPECT_LT(result.at("test_loss"), 0.05);  // A prompt's tokens cannot be guessed that well.
  EXPECT_EQ(result_of(task + " --world-size 1").at("digest"), result.at("digest"));
  EXPECT_EQ(trainer("--temperature 0 --prompt 'aa1 is' --init " + path("run")).out,
            "aa1 is rather odd\n");
}

TEST_F(Models, FlagsThatALlamaCannotTakeAreNamed) {
  EXPECT_TRUE(is_refusal(trainer(small_llama() + " --kv-heads 3"), {"--kv-heads must divide"}));
  EXPECT_TRUE(is_refusal(trainer(small_llama() + " --width 6"), {"multiple of 4"}));
  EXPECT_TRUE(is_refusal(trainer(small_gpt() + " --context 1000001"), {"--context", "1000000"}));
  EXPECT_TRUE(is_refusal(trainer(small_gpt() + " --kv-heads 1"), {"is for --model llama"}));
  EXPECT_TRUE(is_refusal(trainer(small_llama() + " --tokenizer " + path("no")), {"--tokenizer"}));
  const std::string init = "--prompt The --init " + sample("format-1-llama");
  EXPECT_TRUE(is_refusal(trainer(init + " --kv-heads 2"), {"has --kv-heads 1"}));
  EXPECT_TRUE(is_refusal(trainer(init + " --tokenizer " + gpt2_), {"a tokenizer of its own"}));
}

TEST_F(Models, ARefusedResumeOfAGptSaysThatItsEpochsWouldChange) {
  const std::string run = small_gpt() + " --steps 1 --world-size 1 --resume --out " + path("run");
  result_of(run);
  EXPECT_TRUE(is_refusal(trainer(run + " --batch-size 24"),
                         {"--batch-size was 12", "the number of steps in an epoch was 19"}));
}

TEST_F(Models, WithNoPromptAGptStartsAsAfterTheEndOfALine) {
  std::string text;
  for (int line = 0; line < 100; ++line) text += "ab\tcd\n";
  result_of("--model gpt --layers 1 --width 16 --context 4 --lr 0.02 --total-steps 60 --out " +
            path("run") + " --data " + write("t.txt", text));
  EXPECT_EQ(trainer("--generate 4 --temperature 0 --init " + path("run")).out, "ab\tc\n");
}

TEST_F(Models, AGptOfTokenNumbersTakesAndPrintsNumbers) {
  std::vector<std::uint16_t> tokens(900);
  for (std::size_t i = 0; i < tokens.size(); ++i)
    tokens[i] = static_cast<std::uint16_t>(1 + (i % 5));
  result_of("--model gpt --layers 1 --width 16 --context 4 --lr 0.02 --total-steps 60 --out " +
            path("run") + " --data " + write("t.bin", bytes_of(tokens)));
  const std::string init = "--init " + path("run");
  EXPECT_EQ(trainer(init + " --prompt '3 4' --generate 6 --temperature 0").out,
            "3 4 5 1 2 3 4 5\n");
  EXPECT_TRUE(is_refusal(trainer(init + " --prompt 6"), {"as numbers", "0 to 5"}));
  tokens[77] = 6;
  EXPECT_TRUE(is_refusal(trainer(init + " --data " + write("u.bin", bytes_of(tokens))),
                         {"token 6 at position 77"}));
}

TEST_F(Models, AHuggingFaceFolderGivesTheLossAndTheTextOfTransformers) {
  const json expected = json::parse(read_file(gpt2_ + "/expected.json"));
  const std::string text = write("text.txt", expected.at("text"));
  for (const auto& [context, loss] : expected.at("loss").items())
    EXPECT_NEAR(result_of(fmt::format("--init {} --evaluate {} --context {}", gpt2_, text, context))
                    .at("test_loss"),
                loss, 1e-5);
  EXPECT_EQ(Program({built("bin/trainer"), "--init", gpt2_, "--prompt", expected.at("prompt"),
                     "--generate", "30", "--temperature", "0"})
                .wait()
                .out,
            expected.at("greedy").get<std::string>() + "\n");
}

TEST_F(Models, FineTuningLowersTheLossAndKeepsTheFoldersTokenizerAndPositions) {
  const std::string text = write("text.txt", made_up_text(3000));
  const std::string task =
      fmt::format("--init {} --data {} --context 16 --lr 0.01 --total-steps 20", gpt2_, text);
  EXPECT_EQ(result_of(task + " --world-size 3 --out " + path("run")).at("digest"),
            result_of(task).at("digest"));
  const auto loss_of = [&](const std::string& model) -> double {
    return result_of(fmt::format("--init {} --evaluate {} --context 16", model, text))
        .at("test_loss");
  };
  EXPECT_LT(loss_of(path("run")), loss_of(gpt2_) - 1);
  EXPECT_EQ(read_file(path("run/tokenizer.json")), read_file(gpt2_ + "/tokenizer.json"));
  EXPECT_EQ(json::parse(read_file(path("run/config.json"))).at("n_positions"), 64);
}

TEST_F(Models, FineTuningCarriesOverTheFoldersOtherFilesAndSettings) {
  const std::string folder = copy_of("tiny-gpt2");
  json config = json::parse(read_file(gpt2_ + "/config.json"));
  config.update({{"pad_token_id", 7}, {"attn_pdrop", 0}, {"dtype", "bfloat16"}});
  write("tiny-gpt2/config.json", config.dump());
  const std::vector<std::string> others{"/generation_config.json", "/chat_template.jinja",
                                        "/additional_chat_templates/tools.jinja", "/LICENSE"};
  for (const std::string& name : others) write("tiny-gpt2" + name, "{}");
  result_of(fmt::format("--init {} --data {} --steps 1 --out {}", folder,
                        write("text.txt", made_up_text(3000)), path("run")));
  for (const std::string& name : others) EXPECT_EQ(read_file(path("run") + name), "{}") << name;
  config.update({{"dtype", "float32"}, {"architectures", {"GPT2LMHeadModel"}}});
  EXPECT_EQ(json::parse(read_file(path("run/config.json"))), config);
}

TEST_F(Models, TheRanksOfAHostShareOneCopyOfAText) {
  // Its tokens take 16 MB, which is more than ulimit -f lets the second job share.
  const std::string text =
      write("long.txt", replaced(std::string(1000, '*'), "*", made_up_text(4000)));
  const std::string task =
      fmt::format("{} --data {} --test-data {} --steps 1", small_gpt(), text, path("text.txt"));
  const ProgramResult shared = trainer(task + " --world-size 3");
  EXPECT_THAT(shared.err, Not(HasSubstr("could not be shared")));
  const ProgramResult apart =
      Program({"sh", "-c", "ulimit -f 8000; exec $0 --world-size 3 --backend gloo " + task,
               built("bin/trainer")})
          .wait(Seconds(280));
  EXPECT_THAT(apart.err, HasSubstr("3 ranks hold a copy each"));
  EXPECT_THAT(shared.out, HasSubstr("digest"));
  EXPECT_EQ(shared.out, apart.out);
}

TEST_F(Models, AWordThatIsTooLongForMemoryIsRefusedByItsLine) {
  if (under_sanitizer) GTEST_SKIP() << "a sanitizer needs more address space";
  const std::string text = write("word.txt", "One\n" + std::string(6'000'000, 'a'));
  const std::string command =
      fmt::format("ulimit -v 1000000; exec $0 --init {} --evaluate {}", gpt2_, text);
  EXPECT_TRUE(is_refusal(Program({"sh", "-c", command, built("bin/trainer")}).wait(),
                         {"6000000 bytes on line 2", "ulimit -v"}));
}

TEST_F(Models, AnotherProgramsModelIsCalledThatWhateverTheCommand) {
  std::filesystem::create_directory(path("own"));
  save_model(nn::Model(nn::make_mlp({{2, 2}})), path("own/model.safetensors"), std::nullopt);
  for (const char* command : {" --prompt Hello", " --evaluate any.csv"})
    EXPECT_TRUE(
        is_refusal(trainer("--init " + path("own") + command), {"another program's model"}));
}

TEST_F(Models, AFolderOfAnotherModelOrWithAFileMissingIsRefused) {
  const auto with_config = [&](const std::string& from, const std::string& to) {
    const std::string folder = copy_of("tiny-gpt2");
    write("tiny-gpt2/config.json", replaced(read_file(gpt2_ + "/config.json"), from, to));
    return trainer("--generate 1 --init " + folder);
  };
  EXPECT_TRUE(is_refusal(with_config("\"gpt2\"", "\"bert\""),
                         {"config.json", "'bert'", "'gpt2' and 'llama'"}));
  EXPECT_TRUE(is_refusal(with_config("gelu_new", "relu"), {"'relu' as its activation_function"}));
  EXPECT_TRUE(is_refusal(with_config("\"n_layer\": 2", "\"n_layer\": 3"),
                         {"the config.json beside it describes"}));
  EXPECT_TRUE(is_refusal(with_config("}", ""), {"config.json is damaged"}));
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  EXPECT_TRUE(is_refusal(with_config("\"gpt2\"", deep), {"config.json", "nests too deeply"}));
  for (const std::string file : {"config.json", "model.safetensors"}) {
    std::filesystem::remove(copy_of("tiny-gpt2") + "/" + file);
    EXPECT_TRUE(is_refusal(trainer("--generate 1 --init " + path("tiny-gpt2")), {file}));
  }
}

TEST_F(Models, AFolderOfAFamilyThatTheTrainerLacksIsCalledByItsType) {
  write("bert/config.json", R"({"model_type": "bert"})");
  EXPECT_TRUE(is_refusal(trainer("--generate 1 --init " + path("bert")), {"'bert'", "mlp, cnn"}));
}

TEST_F(Models, AFlagThatDoesNotFitIsRefused) {
  const std::string gpt = small_gpt();
  const std::vector<std::pair<std::string, Phrases>> mistakes{
      {"--layers 2", {"--layers is for --model gpt", "mlp"}},
      {"--model rnn", {"mlp", "cnn", "gpt"}},
      {"--model gpt", {"needs --data", "a text"}},
      {"--data " + write("prose.txt", "One\nand, two\n"), {"add --model gpt"}},
      {"--generate 1 --data any.txt --init " + gpt2_, {"--data is for training"}},
      {"--prompt Hello", {"--prompt needs --init"}},
      {gpt + " --hidden 4", {"--hidden is for --model mlp or cnn"}},
      {gpt + " --width 9", {"--width 9", "--heads 2"}},
      {gpt + " --context 5000", {"one window needs 5001"}},
      {gpt + " --epochs 2 --total-steps 5", {"either --epochs or --total-steps"}},
      {gpt + " --width 100000 --layers 90", {"needs over", "--layers, --width"}},
      {gpt + " --batch-size 1000000000", {"needs over", "--batch-size"}},
      {small_cnn() + " --target y", {"--target", "are for tables"}},
      {small_cnn() + " --channels 900000,900000", {"needs over", "--channels"}},
      {"--generate 1 --context 65 --init " + gpt2_, {"--context can be at most 64"}},
      {"--generate 1 --layers 5 --init " + gpt2_, {"has --layers 2"}},
      {"--generate 1 --lr 1 --init " + gpt2_, {"--lr is for training"}},
      {"--model cnn --init " + gpt2_, {"holds a model for --model gpt"}},
      {"--generate 1 --init " + sample("format-1"), {"--generate is for --model gpt"}}};
  for (const auto& [flags, phrases] : mistakes)
    EXPECT_TRUE(is_refusal(trainer(flags), phrases)) << flags;
}

}  // namespace
}  // namespace lockstep::testing
