// Runs every command in docs/course.md and docs/from_pytorch.md, and compares what it prints with
// the page.
#include <algorithm>
#include <filesystem>
#include <regex>

#include "tests/support/expect.h"
#include "tests/support/length.h"
#include "tests/support/races.h"

namespace lockstep::testing {
namespace {

struct Command {
  std::string text;
  std::optional<std::string> output;  ///< A ```console block shows it, and a ```sh block does not.

  bool runs(const std::string& lesson) const {
    return (text + ' ').find("build/examples/" + lesson + ' ') != std::string::npos;
  }
};

std::vector<Command> commands_of_the_page() {
  std::vector<Command> commands;
  const std::string pages = read_file(LOCKSTEP_SOURCE_DIR "/docs/course.md") +
                            read_file(LOCKSTEP_SOURCE_DIR "/docs/from_pytorch.md");
  std::string block;
  for (const std::string& line : lines_of(pages)) {
    if (line.starts_with("```")) {
      block = line.substr(3);
    } else if (block == "sh") {
      commands.push_back({line, std::nullopt});
    } else if (block == "console" && line.starts_with("$ ")) {
      commands.push_back({line.substr(2), ""});
    } else if (block == "console") {
      commands.back().output = commands.back().output.value_or("") + line + '\n';
    }
  }
  return commands;
}

/// The lessons round what a process holds to whole megabytes, and give all other sizes a decimal.
const std::regex memory_held(" +([0-9]+) MB(?!/)");

/// Ranks print in any order. Measured times and memory vary, and with them the width of a column.
/// So do processes, devices and a loss's last digits. Counts of calls and bytes must match exactly.
std::vector<std::string> comparable(std::string output) {
  output = std::regex_replace(output, std::regex(" +-?[0-9][0-9.,]*( ms|%| samples/s| MB/s)"),
                              " some$1");
  output = std::regex_replace(output, memory_held, " some MB");
  output = std::regex_replace(output, std::regex("pid [0-9]+ on [^)]+"), "some process");
  output = std::regex_replace(output, std::regex("on cuda"), "on cpu");
  output = std::regex_replace(output, std::regex(R"((loss \d\.\d\d)\d+)"), "$1");
  std::vector<std::string> lines = lines_of(without_sharing_notice(output));
  std::ranges::sort(lines);
  return lines;
}

std::vector<double> megabytes_held(const std::string& text) {
  std::vector<double> found;
  for (std::sregex_iterator at(text.begin(), text.end(), memory_held), end; at != end; ++at)
    found.push_back(std::stod((*at)[1]));
  return found;
}

/// A line of "..." on the page stands for the lines that it leaves out.
void expect_shown(const std::string& shown, const std::string& printed) {
  // The memory that a process holds varies a little. A sanitizer adds much to it.
  if (!under_sanitizer) {
    EXPECT_THAT(megabytes_held(printed),
                ::testing::Pointwise(::testing::DoubleNear(5), megabytes_held(shown)));
  }
  std::vector<std::string> lines = comparable(shown);
  if (std::erase(lines, "...") > 0)
    EXPECT_THAT(comparable(printed), ::testing::IsSupersetOf(lines));
  else
    EXPECT_EQ(comparable(printed), lines);
}

std::vector<std::string> lessons() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(LOCKSTEP_SOURCE_DIR "/examples")) {
    if (entry.path().extension() == ".cc") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

const std::string libtorch_example = "libtorch_data_parallel";

/// Runs the page's commands for one program, in order and in one folder.
void expect_what_the_page_shows(const std::string& lesson) {
  if (under_sanitizer && (lesson == "12_pipeline" || lesson == "20_capstone"))
    GTEST_SKIP() << "it computes for many minutes under a sanitizer";
  std::vector<Command> commands = commands_of_the_page();
  std::erase_if(commands, [&](const Command& command) { return !command.runs(lesson); });
  ASSERT_FALSE(commands.empty()) << "the page lacks this lesson";
  Phrases backends{gpu_count() > 0 ? "nccl" : "shm"};
  // libtorch brings a Gloo of its own, which must not take the place of ours.
  if (wants_long_runs() || lesson == libtorch_example) backends.emplace_back("gloo");
  // These count the bytes that are sent, so they keep to their own choice.
  if (lesson == "15_fully_sharded" || lesson == "20_capstone") {
    if (gpu_count() > 0) GTEST_SKIP() << "this lesson is for the CPU, and is tested there";
    backends = {"gloo"};
  }
  for (const std::string& backend : backends) {
    const TemporaryDirectory folder;
    for (const auto& [command, output] : commands) {
      SCOPED_TRACE(::testing::Message() << command << " on " << backend);
      const std::string script = std::regex_replace(command, std::regex("build/"), "\"$$0\"/");
      // On busy cores, one of a lesson's groups can rightly be called slow.
      const ProgramResult result =
          Program({"sh", "-c", "cd \"$1\" && exec env " + script, built(""), folder.path()},
                  {{"LOCKSTEP_BACKEND", backend}, {"LOCKSTEP_SLOW_WARNING", "0"}})
              .wait(Seconds(200));
      if (output) expect_shown(*output, result.out + result.err);
      const bool shows_a_failure = output && output->find(lesson + ": ") != std::string::npos;
      EXPECT_EQ(result.status != 0, shows_a_failure) << result.err;
    }
  }
}

ProgramResult run_lesson(const std::string& lesson, Phrases arguments = {},
                         const Program::Environment& environment = {}) {
  arguments.insert(arguments.begin(), built("examples/" + lesson));
  return Program(arguments, environment).wait(Seconds(200));
}

class Course : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Lessons, Course, ::testing::ValuesIn(lessons()),
                         [](const auto& test) { return test.param; });

TEST_P(Course, PrintsWhatThePageShows) { expect_what_the_page_shows(GetParam()); }

TEST(Libtorch, PrintsWhatThePageShows) {
  if (!std::filesystem::exists(built("examples/" + libtorch_example)))
    GTEST_SKIP() << "needs libtorch, and is for the CPU";
  expect_what_the_page_shows(libtorch_example);
}

// The README's test runs `./dev build`, and Python.timeline runs `./dev timeline`.
TEST(CoursePage, HasNoCommandThatTheseTestsLeaveOut) {
  for (const Command& command : commands_of_the_page()) {
    const auto runs = [&](const std::string& lesson) { return command.runs(lesson); };
    EXPECT_TRUE(command.text == "./dev build" || command.text.starts_with("./dev timeline ") ||
                runs(libtorch_example) || std::ranges::any_of(lessons(), runs))
        << command.text;
  }
}

TEST(LessonFlags, EachLessonsHelpSaysWhatItShowsAndListsTheFlagsThatThePageUses) {
  const std::vector<Command> commands = commands_of_the_page();
  const std::regex flag("--[a-z-]+");
  for (const std::string& lesson : lessons()) {
    SCOPED_TRACE(lesson);
    std::string number = lesson.substr(0, lesson.find('_'));
    if (number.starts_with('0')) number.erase(0, 1);
    Phrases phrases{"Usage: ", "\nLesson " + number + ": ", "  --help "};
    for (const Command& command : commands) {
      if (!command.runs(lesson)) continue;
      const std::string& text = command.text;
      for (std::sregex_iterator at(text.begin(), text.end(), flag), end; at != end; ++at)
        phrases.push_back("  " + at->str() + ' ');
    }
    const ProgramResult help = run_lesson(lesson, {"--help"});
    EXPECT_EQ(help.status, 0);
    EXPECT_EQ(help.err, "");
    EXPECT_TRUE(says(help.out, phrases));
  }
}

TEST(LessonFlags, EachLessonRefusesAnUnknownFlagAndAStrayArgument) {
  for (const std::string& lesson : lessons()) {
    SCOPED_TRACE(lesson);
    EXPECT_TRUE(is_refusal(run_lesson(lesson, {"--mistaek"}), {"'--mistaek'", "--help"}));
    EXPECT_TRUE(is_refusal(run_lesson(lesson, {"4"}), {"'4'", "--help"}));
  }
}

TEST(LessonFlags, AValueIsRefusedIfItIsMissingOrUnwantedOrWrong) {
  const std::string pipeline = "16_one_forward_one_backward";
  EXPECT_TRUE(is_refusal(run_lesson(pipeline, {"--schedule"}), {"--schedule needs a value"}));
  EXPECT_TRUE(is_refusal(run_lesson(pipeline, {"--schedule=best"}), {"gpipe or 1f1b", "'best'"}));
  EXPECT_TRUE(is_refusal(run_lesson("01_gather", {"--mistake=no"}), {"--mistake takes no value"}));
  EXPECT_TRUE(is_refusal(run_lesson("01_gather", {"--world-size", "2", "3"}), {"'3'"}));
  EXPECT_TRUE(is_refusal(run_lesson("17_gpt_tensor_parallel", {"--world-size=5", "--backend=gloo"}),
                         {"5 tensor-parallel ranks", "has 4"}));
  EXPECT_TRUE(is_refusal(run_lesson("20_capstone", {"--layout", "best"}), {"no row 'best'"}));
  EXPECT_TRUE(is_refusal(run_lesson("13_grid", {"--text", "no-such.txt"}), {"no-such.txt"}));
}

TEST(LessonFlags, FourOfTheMistakesDoNoHarm) {
  for (const char* lesson : {"01_gather", "02_hello", "03_send", "05_subgroups"}) {
    const ProgramResult result = run_lesson(lesson, {"--mistake"});
    EXPECT_EQ(result.status, 0) << lesson << ": " << result.err;
    EXPECT_THAT(result.out, HasSubstr("PyTorch would have")) << lesson;
  }
}

TEST(LessonFlags, AListThatNamesOneOutputThreeTimesIsRefused) {
  const ProgramResult result = run_lesson("04_master_worker", {"--mistake"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("PyTorch would accept this list"));
  EXPECT_TRUE(says(result.err, {"gather at from_pytorch.h:", "slots 0, 1, 2", "share memory"}));
}

TEST(Hello, ItsTraceShowsEachRanksWork) {
  const TemporaryDirectory folder;
  ASSERT_EQ(run_lesson("02_hello", {}, {{"LOCKSTEP_TRACE", folder.path() / "t.json"}}).status, 0);
  EXPECT_EQ(occurrences(read_file(folder.path() / "t.json"), "\"ones + ones\""), 4);
}

TEST(Pipeline, OneScheduleCanBeTracedAlone) {
  const TemporaryDirectory folder;
  const ProgramResult result =
      run_lesson("16_one_forward_one_backward", {"--schedule", "1f1b", "--world-size", "2"},
                 {{"LOCKSTEP_TRACE", folder.path() / "t.json"}});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, Not(HasSubstr("gpipe")));
  const std::string trace = read_file(folder.path() / "t.json");
  constexpr int passes = (2 + 1) * 5 * 8;  // Two stages and then one process take five steps.
  EXPECT_EQ(occurrences(trace, "\"forward\""), passes);
  EXPECT_EQ(occurrences(trace, "\"backward\""), passes);
}

TEST(Tape, TheSolutionTrainsTheModelOfTheFirstLesson) {
  const ProgramResult result = run_lesson("10b_tape", {"--solution"});
  EXPECT_EQ(occurrences(result.out, ": right"), 3);
  EXPECT_THAT(result.out, HasSubstr("after 200 steps: w = 2.625"));
}

TEST(MixtureOfExperts, HasOneDigestWhenARankIsSeveralExperts) {
  const ProgramResult result = run_lesson("19_mixture_of_experts", {"--world-size", "2"});
  EXPECT_THAT(result.out, HasSubstr("digest 9f11803b518e6481, which is that of one process"));
}

}  // namespace
}  // namespace lockstep::testing
