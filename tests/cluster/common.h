#pragma once

#include <string>
#include <vector>

#include "tests/support/by_hand.h"
#include "tests/support/expect.h"

namespace lockstep::testing {

using Command = std::vector<std::string>;

inline Command sample(const std::string& what) { return {built("tests/sample_program"), what}; }

inline Command operator+(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Command short_training() {
  return {built("bin/trainer"), "--steps", "20", "--dropout", "0.1", "--batch-size", "101"};
}

/// What that prints under Lockstep's own launcher.
inline std::string expected_digest() {
  const ProgramResult result = Program(short_training() + Command{"--world-size", "4"}).wait();
  EXPECT_THAT(result.out, ::testing::StartsWith("digest "));
  return result.out;
}

/// All of several processes' results as one: the worst status, and their output end to end.
inline ProgramResult together(const std::vector<ProgramResult>& results) {
  ProgramResult all;
  for (const ProgramResult& result : results) {
    all.status = std::max(all.status, result.status);
    all.out += result.out;
    all.err += result.err;
  }
  return all;
}

/// Whether this is the output of `sample("sum")` on `size` ranks, and nothing else.
inline ::testing::AssertionResult summed(const ProgramResult& result, int size) {
  const std::string ending =
      " of " + std::to_string(size) + " has " + std::to_string(size * (size - 1) / 2) + "\n";
  if (result.status == 0 && occurrences(result.out, ending) == static_cast<std::size_t>(size))
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "status " << result.status << ":\n"
                                       << result.out << result.err;
}

inline bool is_installed(const std::string& program) {
  return Program({"sh", "-c", "command -v \"$0\"", program}).wait().status == 0;
}

}  // namespace lockstep::testing
