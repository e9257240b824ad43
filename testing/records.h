// What passes between a test's own process and its ranks, through files in a shared directory.
#pragma once

#include <fstream>
#include <tuple>

#include <lockstep/testing/program.h>
#include <lockstep/testing/ranks.h>

#include "base/wire.h"

namespace lockstep::testing {

/// Tells a process that it is a rank, and names the directory.
inline constexpr const char* directory_variable = "LOCKSTEP_TEST_DIRECTORY";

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

inline std::string earlier_jobs_file() { return "earlier-jobs"; }
inline std::string findings_file(int rank) { return "findings-" + std::to_string(rank); }
inline std::string error_file(int rank) { return "error-" + std::to_string(rank); }

/// Written at once, so that it survives the rank's being killed.
template <class Record>
void append_record(const std::filesystem::path& path, const Record& record) {
  std::ofstream(path, std::ios::binary | std::ios::app) << detail::wire::encode(record);
}

template <class Record>
std::vector<Record> read_records(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  std::vector<Record> records;
  try {
    for (std::string_view left = bytes; !left.empty();)
      records.push_back(detail::wire::read<Record>(left));
  } catch (const detail::wire::Malformed&) {  // NOLINT(bugprone-empty-catch): killed in mid-write.
  }
  return records;
}

/// Joins the job, runs `body`, leaves its findings in `directory`, and exits the process.
[[noreturn]] void be_a_rank(const std::filesystem::path& directory, const RankBody& body,
                            const RunOptions& options);

}  // namespace lockstep::testing
