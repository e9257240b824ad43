// Runs every command in docs/course.md, on each backend, and compares what it prints with the page.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <regex>

#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

struct Transcript {
  std::string command;
  std::string output;
};

std::vector<Transcript> transcripts_of(const std::string& lesson) {
  std::vector<Transcript> found;
  bool is_output = false;
  for (const std::string& line : lines_of(read_file(LOCKSTEP_SOURCE_DIR "/docs/course.md"))) {
    if (line.starts_with("$ ") || line == "```") {
      is_output = line.find("build/examples/" + lesson) != std::string::npos;
      if (is_output) found.push_back({line.substr(2), ""});
    } else if (is_output) {
      found.back().output += line + '\n';
    }
  }
  return found;
}

/// Ranks print in any order, and times, processes and devices vary. So do a loss's last digits.
std::vector<std::string> comparable(std::string output) {
  output = std::regex_replace(output, std::regex("[0-9.,]+ (ms|samples/s)"), "some $1");
  output = std::regex_replace(output, std::regex("pid [0-9]+ on [^)]+"), "some process");
  output = std::regex_replace(output, std::regex("on cuda"), "on cpu");
  output = std::regex_replace(output, std::regex(R"((loss \d\.\d\d)\d+)"), "$1");
  std::vector<std::string> lines = lines_of(without_sharing_notice(output));
  std::ranges::sort(lines);
  return lines;
}

std::vector<std::string> lessons() {
  std::vector<std::string> names{"libtorch_data_parallel"};
  for (const auto& entry : std::filesystem::directory_iterator(LOCKSTEP_SOURCE_DIR "/examples")) {
    if (entry.path().extension() == ".cc") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

class Course : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Lessons, Course, ::testing::ValuesIn(lessons()),
                         [](const auto& test) { return test.param; });

TEST_P(Course, PrintsWhatTheGuideShows) {
  const std::string& lesson = GetParam();
  if (lesson.starts_with("libtorch") && !std::filesystem::exists(built("examples/" + lesson)))
    GTEST_SKIP() << "needs libtorch, and is for the CPU";
  const std::vector<Transcript> transcripts = transcripts_of(lesson);
  ASSERT_FALSE(transcripts.empty()) << "the guide lacks this lesson";
  const Phrases backends = gpu_count() > 0 ? Phrases{"nccl", "gloo"} : Phrases{"shm", "gloo"};
  for (const std::string& backend : backends) {
    const TemporaryDirectory folder;
    for (const auto& [command, output] : transcripts) {
      SCOPED_TRACE(::testing::Message() << command << " on " << backend);
      const std::string script = std::regex_replace(command, std::regex("build/"), "\"$$0\"/");
      // On busy cores, one of a lesson's groups can rightly be called slow.
      const ProgramResult result =
          Program({"sh", "-c", "cd \"$1\" && exec env " + script, built(""), folder.path()},
                  {{"LOCKSTEP_BACKEND", backend}, {"LOCKSTEP_SLOW_WARNING", "0"}})
              .wait(Seconds(200));
      EXPECT_EQ(comparable(result.out + result.err), comparable(output));
      EXPECT_EQ(result.status != 0, output.find(lesson + ": ") != std::string::npos);
    }
  }
}

TEST(Hello, ItsTraceShowsEachRanksWork) {
  const TemporaryDirectory folder;
  ASSERT_EQ(Program({built("examples/02_hello")}, {{"LOCKSTEP_TRACE", folder.path() / "t.json"}})
                .wait()
                .status,
            0);
  EXPECT_EQ(occurrences(read_file(folder.path() / "t.json"), "\"ones + ones\""), 4);
}

}  // namespace
}  // namespace lockstep::testing
