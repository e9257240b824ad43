// Each report that the manual shows, against what a real job prints. A test finds its reports by
// the line "<!-- tested by NAME -->" above them.
#include <filesystem>
#include <regex>

#include <lockstep/testing/sync.h>

#include "tests/cluster/losses.h"

namespace lockstep::testing {
namespace {

/// `text` without what differs from run to run: processes, hosts, lines, times, progress, and
/// which of several ranks was the first to complain.
std::string without_particulars(const std::string& text) {
  static const std::regex particular(
      R"(pid \d+ on [^)]+|main\.cc:\d+|\b[\d.]+ s\b|resuming after step \d+)"
      R"(|rank \d+ (has been in|has waited|failed in))");
  static const std::regex value(R"( on .+|[\d.]*\d)");
  std::string result;
  std::string rest = text;
  for (std::smatch found; std::regex_search(rest, found, particular); rest = found.suffix())
    result += found.prefix().str() + std::regex_replace(found.str(), value, "#");
  return result + rest;
}

/// Matches a block's lines. "..." stands for any text in a line, or by itself for any lines.
std::regex pattern_of(const std::string& block) {
  static const std::regex special(R"([.^$|()\[\]{}*+?\\])");
  static const std::regex dots(R"((\\\.){3})");
  std::string pattern = "(^|\n)";
  for (const std::string& line : lines_of(without_particulars(block))) {
    const std::string escaped = std::regex_replace(line, special, R"(\$&)");
    pattern += line == "..." ? "(.*\n)*" : std::regex_replace(escaped, dots, ".*") + "\n";
  }
  return std::regex(pattern);
}

/// Every block that `page` marks as tested by the current test must be in `output`.
void expect_as_shown(const std::string& output, const std::string& page = "errors.md") {
  const std::string text = read_file(LOCKSTEP_SOURCE_DIR "/docs/" + page);
  const std::string opening =
      fmt::format("<!-- tested by Reports.{} -->\n```text\n",
                  ::testing::UnitTest::GetInstance()->current_test_info()->name());
  ASSERT_THAT(text, HasSubstr(opening));
  for (auto at = text.find(opening); at != std::string::npos; at = text.find(opening, at)) {
    at += opening.size();
    const std::string block = text.substr(at, text.find("```", at) - at);
    EXPECT_TRUE(std::regex_search(without_particulars(output + "\n"), pattern_of(block)))
        << fmt::format("{} shows:\n{}but the job printed:\n{}", page, block, output);
  }
}

Command demo(const std::string& failure) { return {built("tests/errors_page/demo"), failure}; }
Command trainer(const Command& flags) { return Command{built("bin/trainer")} + flags; }

/// For a command that runs under a limit of `ulimit`.
Command limited(const std::string& limit) {
  return {"sh", "-c", "ulimit " + limit + R"( && exec "$0" "$@")"};
}

std::string report_of(const Command& command, const Program::Environment& environment = {}) {
  return Program(command, environment).wait().err;
}

TEST(Reports, OfInput) { expect_as_shown(report_of(trainer({"--dropout", "1.5"}))); }
TEST(Reports, OfArgument) { expect_as_shown(report_of(demo("argument"))); }
TEST(Reports, OfMissing) { expect_as_shown(report_of(demo("missing"))); }
TEST(Reports, OfMismatch) { expect_as_shown(report_of(demo("mismatch"))); }
TEST(Reports, OfAnotherShape) { expect_as_shown(report_of(demo("shape")), "../README.md"); }
TEST(Reports, OfDeadlock) { expect_as_shown(report_of(demo("deadlock"))); }
TEST(Reports, OfFinished) { expect_as_shown(report_of(demo("finished"))); }
TEST(Reports, OfException) { expect_as_shown(report_of(demo("exception"))); }
TEST(Reports, OfExited) { expect_as_shown(report_of(demo("exited"))); }
TEST(Reports, OfKilled) { expect_as_shown(report_of(limited("-c 0") + demo("killed"))); }
TEST(Reports, OfStopped) { expect_as_shown(report_of(demo("stopped"))); }

TEST(Reports, OfDiverged) {
  expect_as_shown(report_of(trainer({"--world-size", "2", "--lr", "1e30"})));
}

TEST(Reports, OfStorage) {
  const TemporaryDirectory folder;
  expect_as_shown(report_of(Command{"env", "-C", folder.path()} + limited("-f 64") +
                            trainer({"--world-size", "1", "--out", "run"})));
}

TEST(Reports, OfGpu) {
  const std::string stand_in = built("stand_in/bin/trainer");
  if (!std::filesystem::exists(stand_in)) GTEST_SKIP() << "needs the CUDA Toolkit and nccl.h";
  expect_as_shown(report_of({stand_in, "--backend", "nccl"}, {{"STAND_IN_FAIL", "cudaLaunchKernel"},
                                                              {"CUDA_VISIBLE_DEVICES", "0"}}));
}

TEST(Reports, OfStartup) {
  JobByHand job(4, {{"LOCKSTEP_START_TIMEOUT", "3"}});
  for (const int rank : {0, 2}) job.start(rank, demo("none"));
  expect_as_shown(job.wait()[0].err);
}

TEST(Reports, OfVanished) {
  JobByHand job(4);
  job.start_all(demo("exited"));
  expect_as_shown(job.wait()[0].err);
}

TEST(Reports, OfUnresponsive) {
  expect_as_shown(report_of(demo("unresponsive"), quick_heartbeats));
}

TEST(Reports, OfTimeout) {
  expect_as_shown(
      report_of(demo("timeout"), {{"LOCKSTEP_TIMEOUT", "3"}, {"LOCKSTEP_SLOW_WARNING", "1"}}));
}

TEST(Reports, OfTransport) {
  expect_as_shown(report_of(demo("transport") + Command{"--world-size", "2", "--backend", "gloo"}));
}

TEST(Reports, OfRegrouping) {
  Program launcher(trainer({"--epochs", "100000", "--world-size", "4", "--min-world-size", "2"}));
  launcher.await_output("epoch");
  kill(children_of(launcher).at(0), SIGKILL);
  launcher.await_output("resuming after step");
  launcher.signal(SIGTERM);
  expect_as_shown(launcher.wait().err, "cluster.md");
}

TEST(Reports, OfAWrongSync) {
  const auto average = [](Group& world, const std::vector<MicroBatch>& own) {
    Gradient gradient = own.front().gradient;
    for (std::vector<float>& values : gradient) world.all_reduce(values, ReduceOp::mean);
    return gradient;
  };
  expect_as_shown(check_sync(average).message(), "testing.md");
}

}  // namespace
}  // namespace lockstep::testing
