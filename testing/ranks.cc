#include <unistd.h>

#include <csignal>
#include <iostream>
#include <span>
#include <sstream>

#include <lockstep/comm/launch.h>
#include <lockstep/testing/ranks.h>

#include "testing/patience.h"
#include "testing/records.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

/// The jobs that the current test has run so far. GoogleTest owns this listener, and calls it
/// when a test ends.
class History : public ::testing::EmptyTestEventListener {
 public:
  static std::vector<JobRecord>& of_current_test() {
    static History* const history = [] {
      auto* const listener = new History;
      ::testing::UnitTest::GetInstance()->listeners().Append(listener);
      return listener;
    }();
    return history->jobs_;
  }

  void OnTestEnd(const ::testing::TestInfo& /*test*/) override { jobs_.clear(); }

 private:
  std::vector<JobRecord> jobs_;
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

/// Sets `stop_signal` if this process gets one meanwhile.
JobRecord launch_ranks(int world_size, const RunOptions& options, const fs::path& directory,
                       std::optional<int>& stop_signal) {
  for (const JobRecord& job : History::of_current_test())
    append_record(directory / earlier_jobs_file(), job);
  JobRecord job(1 + world_size);
  LaunchPlan plan = plan_for_ranks(directory);
  plan.world_size = world_size;
  plan.deadline = patient(options.deadline);
  plan.capture = [&](int rank, int fd, std::string_view lines) {
    (fd == STDOUT_FILENO ? job[1 + rank].out : job[1 + rank].err) += lines;
  };
  const LaunchResult result = launch_job(plan);
  job[0].status = result.status;
  stop_signal = result.stop_signal;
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
  return job;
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
  std::vector<JobRecord>& history = History::of_current_test();
  if (const auto directory = detail::variable(directory_variable)) {
    const auto earlier = read_records<JobRecord>(fs::path(*directory) / earlier_jobs_file());
    if (history.size() == earlier.size()) be_a_rank(*directory, body, options);
    return outcome_of(history.emplace_back(earlier[history.size()]));
  }

  const TemporaryDirectory directory;
  std::optional<int> stop_signal;
  JobOutcome outcome = outcome_of(
      history.emplace_back(launch_ranks(world_size, options, directory.path(), stop_signal)));
  if (stop_signal) {
    // Ctrl-C is meant for the test program. If the job hung, its output may say where.
    show_output(outcome);
    std::cout << outcome.log << std::flush;
    std::raise(*stop_signal);
  }
  const bool ended_by_assertion = replay_findings(directory.path(), world_size);
  if (fails_at) {
    show_output(outcome);
    const bool explained =
        ended_by_assertion && outcome.failure && outcome.failure->kind() == ErrorKind::stopped;
    if (outcome.failure && !explained) {
      ADD_FAILURE_AT(fails_at->file_name(), static_cast<int>(fails_at->line()))
          << "The job of " << world_size << " ranks failed: " << outcome.failure->what();
    }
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
