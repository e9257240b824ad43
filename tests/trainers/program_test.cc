// The trainer program, as a user runs it.
#include "tests/trainers/program.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <set>

#include <fmt/format.h>

#include <lockstep/trainers/gradient_sync.h>

#include "base/os/descriptor.h"
#include "tests/digests/cases.h"
#include "tests/support/length.h"
#include "tests/support/races.h"

namespace lockstep::testing {
namespace {

using ::testing::MatchesRegex;

constexpr const char* fashion_mnist = "/usr/share/datasets/fashion-mnist";

TEST(TrainerProgram, LearnsTheBuiltInTaskWhichALinearModelCannot) {
  const json result = result_of("--world-size 2");
  EXPECT_GT(result.at("test_accuracy"), 0.95);
  EXPECT_EQ(result.at("test_samples"), 3000);
  EXPECT_EQ(result.at("world_size"), 2);
  EXPECT_EQ(result.at("backend"), available_backends().front());
  EXPECT_EQ(result.at("sync"), "master-worker");
  EXPECT_EQ(result.at("steps"), 5 * 71);
  EXPECT_LT(result.at("train_loss"), 0.1);
  EXPECT_GT(result.at("samples_per_second"), 0);
  EXPECT_LT(result_of("--world-size 1 --hidden none").at("test_accuracy"), 0.5);
}

TEST(TrainerProgram, PrintsTheDigestThatTheReadmeShows) {
  const std::string line = fmt::format("digest {}\n", readme_digest);
  EXPECT_EQ(trainer("--world-size 3 --sync sharded").out, line);
  EXPECT_EQ(occurrences(read_file(LOCKSTEP_SOURCE_DIR "/README.md"), line), 2);
  EXPECT_THAT(read_file(LOCKSTEP_SOURCE_DIR "/docs/arithmetic.md"),
              HasSubstr(result_of("--world-size 1 --steps 1").at("digest").get<std::string>()));
}

TEST(TrainerProgram, WithoutVectorsItWarnsOnceAndHasTheSameDigest) {
  const std::string flags =
      "--world-size 3 --hidden 20 --steps 4 --activation gelu --clip-norm 0.1";
  const ProgramResult fast = trainer(flags);
  const ProgramResult slow = Program(trainer_command(flags), {{"LOCKSTEP_VECTORS", "none"}}).wait();
  EXPECT_EQ(slow.out, fast.out);
  EXPECT_EQ(occurrences(slow.err, "ranks 0-2 cannot use"), 1) << slow.err;
  EXPECT_TRUE(is_refusal(Program(trainer_command(flags), {{"LOCKSTEP_VECTORS", "mmx"}}).wait(),
                         {"LOCKSTEP_VECTORS is 'mmx'", "none"}));
}

std::string published_run() {
  return fmt::format(
      "--world-size 4 --data {} --hidden 256,128,100 --optimizer adamw --lr 0.002 "
      "--schedule cosine --epochs 15",
      fashion_mnist);
}

// While this digest holds, the published run starts as it did when its accuracy was measured.
TEST(TrainerProgram, ThePublishedRunStartsWithItsPinnedDigest) {
  if (under_sanitizer) GTEST_SKIP() << "too slow under a sanitizer";
  if (!std::filesystem::exists(fashion_mnist))
    GTEST_SKIP() << "needs the package dataset-fashion-mnist";
  const json result = result_of(published_run() + " --steps 250");  // Past the first epoch's end.
  EXPECT_EQ(result.at("digest"), "9a8a2a946713eddb");
  EXPECT_GT(result.at("test_accuracy"), 0.8);
  EXPECT_EQ(result.at("test_samples"), 10000);
}

TEST(TrainerProgram, ReachesThePublishedAccuracyOnFashionMnist) {
  if (!wants_long_runs()) GTEST_SKIP() << "./dev machines runs this";
  if (!std::filesystem::exists(fashion_mnist))
    GTEST_SKIP() << "needs the package dataset-fashion-mnist";
  EXPECT_GE(result_of(published_run()).at("test_accuracy"), 0.8833);
}

// Each value of the world size, the strategy, the backend and the task meets each value of the
// other three. That takes 18 jobs, where all combinations would take 72.
TEST(TrainerProgram, PrintsOneDigestAtEveryWorldSizeOnEveryBackendWithEveryStrategy) {
  // The first is wide enough for several buckets, and every path of the matrix product. The second
  // passes an epoch's end.
  const std::array tasks{"--hidden 512,520,70 --steps 6",
                         "--hidden 33,17 --dropout 0.2 --clip-norm 0.1 --batch-size 997 --steps 22 "
                         "--optimizer adamw --activation gelu --schedule cosine --warmup-steps 3"};
  const std::array backends{"shm", "gloo"};
  const std::array world_sizes{1, 2, 3, 4, 5, 8};
  std::map<std::string, std::map<json, std::string>> jobs_by_task_and_figures;
  for (std::size_t i = 0; i < world_sizes.size(); ++i) {
    for (std::size_t j = 0; j < sync_strategies().size(); ++j) {
      // These go through the four pairs of a backend and a task in turn.
      const char* const backend = backends.at((i + j) % 2);
      const char* const task = tasks.at((i + j) / 2 % 2);
      const std::string job = fmt::format("--world-size {} --backend {} --sync {} ",
                                          world_sizes.at(i), backend, sync_strategies().at(j));
      const json result = result_of(job + task);
      jobs_by_task_and_figures[task][{result.at("digest"), result.at("train_loss"),
                                      result.at("test_loss"), result.at("test_accuracy")}] += job;
    }
  }
  for (const auto& [task, jobs_by_figures] : jobs_by_task_and_figures)
    EXPECT_THAT(jobs_by_figures, ::testing::SizeIs(1)) << task;
}

TEST(TrainerProgram, InAnySumOrderTheLossIsClose) {
  const std::string task = "--world-size 3 --hidden 40 --steps 30 --clip-norm 0.5";
  const double expected = result_of(task).at("train_loss");
  for (const std::string& sync : sync_strategies()) {
    const json result = result_of(fmt::format("{} --sum-order any --sync {}", task, sync));
    EXPECT_EQ(result.at("sum_order"), "any");
    EXPECT_NEAR(result.at("train_loss"), expected, 1e-5) << sync;
  }
}

TEST(TrainerProgram, EveryTrainingFlagChangesTheDigest) {
  std::set<std::string> digests;
  for (const char* flag :
       {"", "--seed 1", "--hidden 9", "--activation gelu", "--activation tanh",
        "--activation sigmoid", "--dropout 0.1", "--optimizer adamw",
        "--optimizer adamw --weight-decay 0", "--lr 0.01", "--momentum 0", "--weight-decay 0.1",
        "--schedule cosine", "--schedule cosine --epochs 1", "--warmup-steps 2", "--clip-norm 0.01",
        "--batch-size 100", "--micro-batches 3"}) {
    EXPECT_TRUE(
        digests.insert(trainer(fmt::format("--world-size 1 --steps 4 {}", flag)).out).second)
        << flag;
  }
  EXPECT_THAT(digests, Each(MatchesRegex("digest [0-9a-f]{16}\n")));
}

TEST(TrainerProgram, SaysWhatWillRunAndThenALineForEachEpoch) {
  const std::vector<std::string> lines =
      lines_of(trainer("--world-size 2 --backend gloo --hidden 8 --epochs 2").err);
  ASSERT_EQ(lines.size(), 4);
  EXPECT_EQ(
      lines[0],
      "2 ranks on gloo, cpu, master-worker sync | 2-8-3 relu, 51 weights | spirals, 18,000 train "
      "+ 3,000 test");
  EXPECT_EQ(lines[1], "no --out was given, so the model will not be saved");
  EXPECT_THAT(
      lines[3],
      MatchesRegex(
          "epoch 2/2  loss [0-9.]+  test loss [0-9.]+  test accuracy [0-9.]+%  [0-9,]+ samples/s"));
}

TEST(TrainerProgram, DrawsABarThatFitsOnATerminal) {
  const detail::Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!terminal || unlockpt(terminal.get()) != 0) GTEST_SKIP() << "needs a pseudo-terminal";
  const winsize size{24, 76, 0, 0};
  ioctl(terminal.get(), TIOCSWINSZ, &size);
  const Program program({"sh", "-c", "exec $0 --world-size 2 --batch-size 1 --epochs 999 2>$1",
                         built("bin/trainer"), ptsname(terminal.get())},
                        {{"TERM", "xterm"}});

  std::string screen;
  for (int look = 0; look < 3000 && occurrences(screen, "\x1b[K\r") < 2; ++look) {
    std::array<char, 4096> chunk{};
    pollfd watched{terminal.get(), POLLIN, 0};
    const ssize_t count =
        poll(&watched, 1, 0) > 0 ? read(terminal.get(), chunk.data(), chunk.size()) : 0;
    if (count > 0) screen.append(chunk.data(), count);
    sleep_for(0.01);
  }
  ASSERT_GE(occurrences(screen, "\x1b[K\r"), 2) << screen;
  const std::size_t begin = screen.find("epoch");
  const std::string bar = screen.substr(begin, screen.find('\x1b', begin) - begin);
  EXPECT_THAT(
      bar,
      MatchesRegex(R"(epoch   1/999  \[ +\]   0%  loss [0-9.]+  [0-9,]+ samples/s  [0-9:]+ left)"));
  EXPECT_LT(bar.size(), size.ws_col);
}

TEST(TrainerProgram, NoUsersTextDrivesTheTerminal) {
  const TemporaryDirectory folder;
  const std::string label =
      "\x1b]0;title\a\xc2\x9b"
      "8m";
  const std::string shown = R"(\u001b]0;title\u0007\u009b8m)";
  const std::string table = folder.path() / (label + ".csv");
  const std::string run = folder.path() / "run";
  std::string rows = "x,y\n";
  for (int i = 0; i < 30; ++i) rows += "0.5,plain\n9.5," + label + "\n";
  std::ofstream(table) << rows;
  const std::string trained = trainer("--world-size 1 --data '" + table + "' --out " + run).err;
  EXPECT_TRUE(says(trained, {shown + ".csv"}));
  EXPECT_EQ(occurrences(trained, "\x1b"), 0);
  EXPECT_TRUE(says(trainer("--data '" + label + "'").err, {shown}));

  const std::string predict = "--init " + run + " --predict '" + table + "'";
  EXPECT_TRUE(says(trainer(predict).out, {label}));
  const detail::Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!terminal || unlockpt(terminal.get()) != 0) GTEST_SKIP() << "needs a pseudo-terminal";
  ASSERT_EQ(trainer(predict + " >" + ptsname(terminal.get())).status, 0);
  std::array<char, 4096> screen{};
  ASSERT_GT(read(terminal.get(), screen.data(), screen.size() - 1), 0);
  EXPECT_TRUE(says(screen.data(), {shown}));
  EXPECT_EQ(occurrences(screen.data(), "\x1b"), 0);
}

TEST(TrainerProgram, WarnsOnceOfRanksThatWouldIdle) {
  const ProgramResult result = trainer("--world-size 3 --micro-batches 2 --steps 2");
  EXPECT_EQ(
      occurrences(result.err, "warning: only 2 of 3 ranks will have work; set --micro-batches 3"),
      1);
  EXPECT_EQ(result.out, trainer("--world-size 1 --micro-batches 2 --steps 2").out);
  EXPECT_TRUE(says(trainer("--world-size 2 --batch-size 1 --warmup-steps 999999 --steps 2").err,
                   {"raise --batch-size", "--warmup-steps 999999 outlasts"}));
}

TEST(TrainerProgram, RefusesABadFlagValueOrFileWithOneMessage) {
  const TemporaryDirectory empty;
  const std::vector<std::pair<std::string, Phrases>> cases{
      {"--epoch 3", {"no flag --epoch", "did you mean --epochs?"}},
      {"--batch_size=3", {"did you mean --batch-size?"}},
      {"-x", {"no flag -x"}},
      {"-epochs 1", {"no flag -epochs", "did you mean --epochs?"}},
      {"--wordl-size 1", {"did you mean --world-size?"}},
      {"--learning-rate 1", {"did you mean --lr?"}},
      {"stray", {"'stray'"}},
      {"--lr", {"--lr needs a value"}},
      {"--lr --epochs 2", {"--lr needs a value"}},
      {"--lr fast", {"--lr", "'fast'"}},
      {"--lr -1", {"--lr", "above 0", "'-1'"}},
      {"--lr inf", {"--lr", "'inf'"}},
      {"--epochs 1.5", {"--epochs", "'1.5'"}},
      {"--batch-size 0", {"--batch-size", "'0'"}},
      {"--seed -1", {"--seed", "'-1'"}},
      {"--dropout 1", {"--dropout", "below 1"}},
      {"--dropout 0.999999999", {"--dropout", "below 1"}},
      {"--hidden 256,,128", {"--hidden", "'256,,128'"}},
      {"--hidden ''", {"--hidden", "none"}},
      {"--hidden 1000000,1000000,1000000,1000000", {"GiB", "--hidden"}},
      {"--activation swish", {"'swish'", "relu, gelu"}},
      {"--optimizer adamw --momentum 0.5", {"--momentum", "sgd"}},
      {"--sync gossip", {"'gossip'", "master-worker"}},
      {"--json=maybe", {"--json"}},
      {"--backend mpi", {"'mpi'", "gloo"}},
      {"--data /no/such/folder", {"/no/such/folder", "No such file"}},
      {"--data " + empty.path().string(), {"no training inputs"}},
      {"--target 1", {"--target needs --data"}},
      {"--resume", {"--resume needs --out"}},
      {"--predict x.csv --init m --epochs 3", {"--epochs is for training"}},
      {"--predict x.csv", {"--predict needs --init"}}};
  for (const auto& [flags, phrases] : cases)
    EXPECT_TRUE(is_refusal(trainer("--world-size 4 " + flags), phrases)) << flags;
}

TEST(TrainerProgram, RefusesABadFlagOfAFamilyBeforeItMakesTheFolder) {
  const TemporaryDirectory directory;
  const std::string out = directory.path() / "run";
  const std::vector<std::pair<std::string, Phrases>> cases{
      {"--hidden x", {"--hidden", "'x'"}},
      {"--dropout 2", {"--dropout", "'2'"}},
      {"--target 1", {"--target needs --data"}},
      {"--data ''", {"--data must be a path"}},
      {"--data x.csv --missing guess", {"--missing", "'guess'"}},
      {"--model cnn --data x --channels none", {"--channels", "'none'"}},
      {"--model gpt --data x.txt --init x --layers 0", {"--layers", "'0'"}},
      {"--model gpt --data x.txt --heads 3", {"--width 128", "--heads 3"}}};
  for (const auto& [flags, phrases] : cases) {
    EXPECT_TRUE(is_refusal(trainer(fmt::format("{} --out {}", flags, out)), phrases)) << flags;
    EXPECT_FALSE(std::filesystem::exists(out)) << flags;
  }
}

TEST(TrainerProgram, RefusesOnceUnderALauncherToo) {
  EXPECT_TRUE(is_refusal(
      Program({built("bin/lockstep-run"), "-n", "4", built("bin/trainer"), "--lr", "fast"}).wait(),
      {"'fast'"}));
}

TEST(TrainerProgram, SaysOnceThatTrainingDiverged) {
  const ProgramResult result = trainer("--world-size 3 --lr 1e20");
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(result.out, "");
  EXPECT_EQ(occurrences(result.err, "training diverged: the loss is"), 1) << result.err;
  EXPECT_THAT(trainer("--world-size 1 --lr 1e30 --steps 1").err,
              HasSubstr("training diverged: the test loss is"));
}

TEST(TrainerProgram, HelpGivesDefaultsAndExamples) {
  const ProgramResult result = trainer("--help");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(says(result.out, {"--world-size N", "Examples:", "Exit status"}));
  const std::string unwrapped = std::regex_replace(result.out, std::regex(R"(\s+)"), " ");
  EXPECT_TRUE(says(unwrapped, {"For mlp or cnn: widths", "(default: 256,128; for cnn, 128)",
                               "(default: 256; for gpt or llama, 12; for cnn, 128)"}));
}

TEST(TrainerProgram, VerifyPassesEveryStrategyAndChangesNothing) {
  const std::string task =
      "--world-size 3 --hidden 40,30 --dropout 0.1 --clip-norm 0.1 --batch-size 997 --steps 22";
  for (const std::string& sync : sync_strategies()) {
    const ProgramResult result = trainer(fmt::format("{} --verify --sync {}", task, sync));
    EXPECT_TRUE(says(result.err, {"verified 22 steps", "bit for bit"}));
    EXPECT_EQ(result.out, trainer(task).out);
    EXPECT_TRUE(says(trainer(fmt::format("{} --verify --sum-order any --sync {}", task, sync)).err,
                     {"verified 22 steps", "but for rounding"}));
  }
}

TEST(TrainerProgram, EveryProgramsVersionListsTheBackends) {
  for (const char* program : {"bin/trainer", "bin/lockstep-run", "bin/lockstep-bench"}) {
    const ProgramResult result = Program({built(program), "--version"}).wait();
    EXPECT_THAT(
        result.out,
        MatchesRegex("Lockstep [0-9.]+\nbackends: shm, gloo(, nccl)?\ndevices: cpu(, cuda)?\n"));
    EXPECT_EQ(result.out.find("nccl") != std::string::npos, available_backends().size() == 3);
  }
}

TEST(TrainerProgram, SaysWhichValueCountsIfAFlagIsGivenTwice) {
  const ProgramResult result = trainer("--steps 1 --lr 0.1 --seed 2 --lr 0.2 --seed 2");
  EXPECT_EQ(occurrences(result.err, "more than once"), 1);
  EXPECT_THAT(result.err, HasSubstr("--lr is given more than once: '0.2' counts, and not '0.1'"));
}

}  // namespace
}  // namespace lockstep::testing
