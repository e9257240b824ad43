// A test's own process starts its ranks. They report to it through files in a shared directory.
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <iostream>
#include <span>
#include <sstream>

#include <lockstep/comm/launch.h>
#include <lockstep/testing/program.h>
#include <lockstep/testing/ranks.h>

#include "base/wire.h"
#include "testing/patience.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

/// Tells a process that it is a rank, and names the directory.
constexpr const char* directory_variable = "LOCKSTEP_TEST_DIRECTORY";

/// An assertion that failed or skipped on a rank.
struct Finding {
  ::testing::TestPartResult::Type type = ::testing::TestPartResult::kNonFatalFailure;
  std::string file;
  int line = 0;
  std::string message;

  /// Whether the rank's body returned because of it, as after an ASSERT or a GTEST_SKIP.
  bool ends_the_body() const { return type != ::testing::TestPartResult::kNonFatalFailure; }
  static auto fields(auto& self) { return std::tie(self.type, self.file, self.line, self.message); }
};

struct ErrorRecord {
  ErrorKind kind = ErrorKind::exception;
  std::string message;
  std::vector<int> ranks;
  int signal = 0;

  static ErrorRecord of(const Error& e) { return {e.kind(), e.what(), e.ranks(), e.signal()}; }
  Error error() const { return {kind, message, ranks, signal}; }
  static auto fields(auto& self) {
    return std::tie(self.kind, self.message, self.ranks, self.signal);
  }
};

/// How a rank or the launcher ended.
struct Ending {
  std::string out;
  std::string err;
  std::vector<ErrorRecord> error;  ///< None or one.
  int status = 0;

  static auto fields(auto& self) { return std::tie(self.out, self.err, self.error, self.status); }
};

/// The launcher's Ending, and then each rank's. The ranks of a test's later jobs get the earlier
/// records, so that the code between two jobs takes the same path in them as in the test.
using JobRecord = std::vector<Ending>;

constexpr const char* earlier_jobs_file = "earlier-jobs";
std::string findings_file(int rank) { return "findings-" + std::to_string(rank); }
std::string error_file(int rank) { return "error-" + std::to_string(rank); }

/// Written at once, so that it survives the rank's being killed.
template <class Record>
void append_record(const fs::path& path, const Record& record) {
  std::ofstream(path, std::ios::binary | std::ios::app) << detail::wire::encode(record);
}

template <class Record>
std::vector<Record> read_records(const fs::path& path) {
  const std::string bytes = read_file(path);
  std::vector<Record> records;
  try {
    for (std::string_view left = bytes; !left.empty();)
      records.push_back(detail::wire::read<Record>(left));
  } catch (const detail::wire::Malformed&) {  // NOLINT(bugprone-empty-catch): killed in mid-write.
  }
  return records;
}

/// In a rank, it writes each finding to the rank's file.
struct FindingRecorder : ::testing::EmptyTestEventListener {
  void OnTestPartResult(const ::testing::TestPartResult& result) override {
    if (result.passed()) return;
    const Finding finding{result.type(), result.file_name() == nullptr ? "" : result.file_name(),
                          result.line_number(), result.message()};
    if (finding.ends_the_body()) body_was_cut_short = true;
    append_record(file, finding);
  }

  fs::path file;
  std::atomic<bool> body_was_cut_short = false;
};

/// Joins the job, runs `body`, leaves its findings in `directory`, and exits the process.
[[noreturn]] void be_a_rank(const fs::path& directory, const RankBody& body,
                            const RunOptions& options) {
  const int rank = std::stoi(detail::variable("LOCKSTEP_RANK").value_or("0"));
  unsetenv(directory_variable);  // A test program that this rank starts is not this rank.

  // GoogleTest's printer would say again what the test's own process is going to show.
  ::testing::TestEventListeners& listeners = ::testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  auto* const recorder = new FindingRecorder;
  recorder->file = directory / findings_file(rank);
  std::ofstream(recorder->file).close();  // An empty file shows that the rank came this far.
  listeners.Append(recorder);

  const auto watched_body = [&](Group& world, Store& store) {
    try {
      detail::inject_faults(world, options.faults);
      body(world, store);
    } catch (const Error& error) {
      append_record(directory / error_file(rank), ErrorRecord::of(error));
      throw;
    }
    // Otherwise the others would wait for this rank, and the report would be about them.
    if (recorder->body_was_cut_short)
      throw Error(ErrorKind::stopped, "an assertion or a skip ended its body");
    // A test whose fault never came would prove nothing, so that fails it.
    const std::int64_t calls = detail::calls_so_far(world);
    for (const Fault& fault : options.faults) {
      if (fault.rank == world.rank() && fault.call > calls)
        ADD_FAILURE() << "The fault at call " << fault.call << " never came: this rank made "
                      << calls << " calls.";
    }
  };
  std::array<char*, 2> argv{program_invocation_name, nullptr};
  std::exit(run(1, argv.data(), watched_body, options.job));
}

/// The jobs that the current test has run so far. GoogleTest owns this listener, and calls it
/// when a test ends.
struct History : ::testing::EmptyTestEventListener {
  History() { ::testing::UnitTest::GetInstance()->listeners().Append(this); }
  void OnTestEnd(const ::testing::TestInfo& /*test*/) override { jobs.clear(); }

  std::vector<JobRecord> jobs;
};

/// This program, with its own arguments, running just the current test.
LaunchPlan plan_for_ranks(const fs::path& directory) {
  const ::testing::TestInfo* test = ::testing::UnitTest::GetInstance()->current_test_info();
  if (test == nullptr) throw Error(ErrorKind::argument, "ranks can be started only inside a test");
  LaunchPlan plan{.program = detail::own_executable()};
  for (const std::string& argument : ::testing::internal::GetArgvs()) {
    if (!argument.starts_with("--gtest_")) plan.arguments.push_back(argument);
  }
  plan.arguments.insert(plan.arguments.end(),
                        {fmt::format("--gtest_filter={}.{}", test->test_suite_name(), test->name()),
                         "--gtest_also_run_disabled_tests", "--gtest_brief"});
  // Sharding, repeating and report files are for the test's own process.
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (text.starts_with("GTEST_")) plan.environment[text.substr(0, text.find('='))] = "";
  }
  plan.environment["XML_OUTPUT_FILE"] = "";
  plan.environment[directory_variable] = directory;
  // A rank exits without unwinding its fixture, so what that made must lie where it gets removed.
  plan.environment["TMPDIR"] = directory;
  return plan;
}

/// Repeats the ranks' findings as this test's own. Returns whether one of them ended a body.
bool replay_findings(const fs::path& directory, int world_size) {
  bool skipped = false;
  bool ended_a_body = false;
  for (int rank = 0; rank < world_size; ++rank) {
    for (const Finding& finding : read_records<Finding>(directory / findings_file(rank))) {
      if (finding.type == ::testing::TestPartResult::kSkip && std::exchange(skipped, true))
        continue;
      ended_a_body |= finding.ends_the_body();
      const std::string message =
          fmt::format("On rank {} of {}: {}", rank, world_size, finding.message);
      GTEST_MESSAGE_AT_(finding.file.c_str(), finding.line, message.c_str(), finding.type);
    }
  }
  return ended_a_body;
}

JobOutcome outcome_of(const JobRecord& job) {
  const auto error_of = [](const Ending& ending) {
    return ending.error.empty() ? std::nullopt : std::optional(ending.error[0].error());
  };
  JobOutcome outcome{job[0].status, error_of(job[0]), job[0].out + job[0].err};
  for (const Ending& rank : std::span(job).subspan(1))
    outcome.ranks.push_back({rank.out, rank.err, error_of(rank), rank.status});
  return outcome;
}

void show_output(const JobOutcome& outcome) {
  for (std::size_t rank = 0; rank < outcome.ranks.size(); ++rank) {
    std::istringstream lines(outcome.ranks[rank].out + outcome.ranks[rank].err);
    for (std::string line; std::getline(lines, line);)
      std::cout << "[rank " << rank << "] " << line << '\n';
  }
}

JobRecord launch_ranks(int world_size, const RunOptions& options, const fs::path& directory) {
  JobRecord job(1 + world_size);
  LaunchPlan plan = plan_for_ranks(directory);
  plan.world_size = world_size;
  plan.deadline = patient(options.deadline);
  plan.capture = [&](int rank, int fd, std::string_view lines) {
    (fd == STDOUT_FILENO ? job[1 + rank].out : job[1 + rank].err) += lines;
  };
  const LaunchResult result = launch_job(plan);
  job[0].status = result.status;
  if (result.failure) job[0].error = {ErrorRecord::of(*result.failure)};
  for (int rank = 0; rank < world_size; ++rank) {
    Ending& record = job[1 + rank];
    record.status = result.rank_statuses[rank];
    record.error = read_records<ErrorRecord>(directory / error_file(rank));
    // GoogleTest's main announces itself.
    if (record.out.starts_with("Running main() from "))
      record.out.erase(0, record.out.find('\n') + 1);
    if (!fs::exists(directory / findings_file(rank)) && !result.failure) {
      ADD_FAILURE() << "Rank " << rank
                    << " never came to its body. The code before a job must take "
                    << "the same path in the ranks as in the test. It wrote:\n"
                    << record.out << record.err;
    }
  }
  if (result.stop_signal) {
    // Ctrl-C is meant for the test program. If the job hung, its output may say where.
    show_output(outcome_of(job));
    std::cout << job[0].out << job[0].err << std::flush;
    std::raise(*result.stop_signal);
  }
  return job;
}

/// With no `fails_at`, the job is not judged.
JobOutcome run_or_replay(int world_size, const RankBody& body, const RunOptions& options,
                         std::optional<Group::Where> fails_at) {
  if (options.job.max_restarts != 0 ||
      (options.job.world_size != 0 && options.job.world_size != world_size))
    detail::bad_argument(
        "a test's job runs once, at the world size that it is called with; leave max_restarts and "
        "world_size out of its options");
  for (const Fault& fault : options.faults) {
    if (fault.rank < 0 || fault.rank >= world_size || fault.call < 1)
      detail::bad_argument(
          "a fault needs a rank below {} and a call from 1, not rank {} and call {}", world_size,
          fault.rank, fault.call);
  }
  static std::vector<JobRecord>& history = (new History)->jobs;
  if (const auto directory = detail::variable(directory_variable)) {
    const auto earlier = read_records<JobRecord>(fs::path(*directory) / earlier_jobs_file);
    if (history.size() == earlier.size()) be_a_rank(*directory, body, options);
    return outcome_of(history.emplace_back(earlier[history.size()]));
  }

  const TemporaryDirectory directory;
  for (const JobRecord& job : history) append_record(directory.path() / earlier_jobs_file, job);
  history.push_back(launch_ranks(world_size, options, directory.path()));
  JobOutcome outcome = outcome_of(history.back());
  const bool ended_by_assertion = replay_findings(directory.path(), world_size);
  if (!fails_at) return outcome;
  show_output(outcome);
  if (outcome.failure && !(ended_by_assertion && outcome.failure->kind() == ErrorKind::stopped)) {
    ADD_FAILURE_AT(fails_at->file_name(), static_cast<int>(fails_at->line()))
        << "The job of " << world_size << " ranks failed: " << outcome.failure->what();
  }
  return outcome;
}

}  // namespace

void on_ranks(int world_size, const RankBody& body, const RunOptions& options, Group::Where where) {
  run_or_replay(world_size, body, options, where);
}

JobOutcome run_job(int world_size, const RankBody& body, const RunOptions& options) {
  return run_or_replay(world_size, body, options, std::nullopt);
}

}  // namespace lockstep::testing
