#include "tests/support/expect.h"

#include <cstdlib>
#include <sstream>
#include <thread>

#include "base/os/process.h"

namespace lockstep::testing {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;

AssertionResult says(std::string_view text, const Phrases& phrases) {
  for (const std::string& phrase : phrases) {
    if (occurrences(text, phrase) == 0)
      return AssertionFailure() << '"' << phrase << "\" is not in:\n" << text;
  }
  return ::testing::AssertionSuccess();
}

AssertionResult is_error(const std::optional<Error>& error, ErrorKind kind,
                         const Phrases& phrases) {
  if (!error) return AssertionFailure() << "there was no Error";
  if (error->kind() != kind) {
    return AssertionFailure() << "the kind is " << to_string(error->kind()) << ", not "
                              << to_string(kind) << ":\n"
                              << error->what();
  }
  return says(error->what(), phrases);
}

std::optional<Error> error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

AssertionResult refuses(const std::function<void()>& action, const Phrases& phrases) {
  return is_error(error_from(action), ErrorKind::argument, phrases);
}

AssertionResult is_refusal(const ProgramResult& result, const Phrases& phrases) {
  if (result.status != 2 || occurrences(result.err, "\n") != 1 || !result.out.empty()) {
    return AssertionFailure() << "status " << result.status << ", having written:\n"
                              << result.out << result.err;
  }
  return says(result.err, phrases);
}

std::string built(const std::string& file) {
  static const std::filesystem::path program = detail::own_executable();
  return program.parent_path().parent_path() / file;
}

std::string without_sharing_notice(const std::string& text) {
  const std::size_t end = text.find('\n');
  return occurrences(text.substr(0, end), "that is for correctness") > 0 ? text.substr(end + 1)
                                                                         : text;
}

std::size_t occurrences(std::string_view text, std::string_view phrase) {
  std::size_t count = 0;
  for (auto at = text.find(phrase); at != std::string_view::npos; at = text.find(phrase, at + 1))
    ++count;
  return count;
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

void sleep_for(double seconds) { std::this_thread::sleep_for(Seconds(seconds)); }

namespace {
// RapidCheck takes its seed from the clock unless told.
[[maybe_unused]] const int seeded = setenv("RC_PARAMS", "seed=1 max_success=200", 0);

// Ranks that have no token keep their secret in the home folder, which must not be the real one.
[[maybe_unused]] const int rehoused = setenv("HOME", built("tests").c_str(), 1);
}  // namespace

}  // namespace lockstep::testing
