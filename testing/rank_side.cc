#include <array>
#include <atomic>
#include <cstdlib>

#include "base/os/process.h"
#include "testing/records.h"

namespace lockstep::testing {
namespace {

class FindingRecorder : public ::testing::EmptyTestEventListener {
 public:
  /// An empty file shows that the rank came this far.
  explicit FindingRecorder(std::filesystem::path file) : file_(std::move(file)) {
    const std::ofstream created(file_);
  }

  void OnTestPartResult(const ::testing::TestPartResult& result) override {
    if (result.passed()) return;
    const Finding finding{result.type(), result.file_name() == nullptr ? "" : result.file_name(),
                          result.line_number(), result.message()};
    if (finding.ends_the_body()) cut_short_ = true;
    append_record(file_, finding);
  }

  bool body_was_cut_short() const { return cut_short_; }

 private:
  std::filesystem::path file_;
  std::atomic<bool> cut_short_ = false;
};

/// A test whose fault never came would prove nothing, so that fails it.
void expect_all_came(const Group& world, const std::vector<Fault>& faults) {
  const std::int64_t calls = detail::calls_so_far(world);
  for (const Fault& fault : faults) {
    if (fault.rank == world.rank() && fault.call > calls)
      ADD_FAILURE() << "The fault at call " << fault.call << " never came: this rank made " << calls
                    << " calls.";
  }
}

}  // namespace

void be_a_rank(const std::filesystem::path& directory, const RankBody& body,
               const RunOptions& options) {
  const int rank = std::stoi(detail::variable("LOCKSTEP_RANK").value_or("0"));
  unsetenv(directory_variable);  // A test program that this rank starts is not this rank.

  // GoogleTest's printer would say again what the test's own process is going to show.
  ::testing::TestEventListeners& listeners = ::testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  auto* const recorder = new FindingRecorder(directory / findings_file(rank));
  listeners.Append(recorder);

  const auto watched_body = [&](Group& world, Store& store) {
    try {
      detail::inject_faults(world, options.faults);
      body(world, store);
      if (!recorder->body_was_cut_short()) expect_all_came(world, options.faults);
    } catch (const Error& error) {
      append_record(directory / error_file(rank), ErrorRecord::of(error));
      throw;
    }
    // Otherwise the others would wait for this rank, and the report would be about them.
    if (recorder->body_was_cut_short()) {
      throw Error(ErrorKind::stopped, "an assertion or a skip ended its body");
    }
  };
  std::array<char*, 2> argv{program_invocation_name, nullptr};
  std::exit(run(1, argv.data(), watched_body, options.job));
}

}  // namespace lockstep::testing
