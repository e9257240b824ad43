// Helpers that tests of every layer share.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <lockstep/testing/program.h>
#include <lockstep/testing/ranks.h>

namespace lockstep::testing {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

using Phrases = std::vector<std::string>;

/// Whether `text` has all of `phrases`.
::testing::AssertionResult says(std::string_view text, const Phrases& phrases);

/// Whether there is an error, of `kind`, whose message has all of `phrases`.
::testing::AssertionResult is_error(const std::optional<Error>& error, ErrorKind kind,
                                    const Phrases& phrases);

/// The Error that `action` throws, if any.
std::optional<Error> error_from(const std::function<void()>& action);

/// Whether `action` throws an Error of kind `argument` with all of `phrases`.
::testing::AssertionResult refuses(const std::function<void()>& action, const Phrases& phrases);

/// Whether a program gave up on its input: status 2, and one line that has all of `phrases`.
::testing::AssertionResult is_refusal(const ProgramResult& result, const Phrases& phrases);

/// The path of a file of the build that this program belongs to, such as "bin/trainer".
std::string built(const std::string& file);

/// `text` without the warning that ranks share a GPU, which depends on the machine.
std::string without_sharing_notice(const std::string& text);

std::size_t occurrences(std::string_view text, std::string_view phrase);
std::vector<std::string> lines_of(const std::string& text);
void sleep_for(double seconds);

/// Whether RapidCheck finds `property` to hold, from a fixed seed.
#define EXPECT_PROPERTY(...) EXPECT_TRUE(::rc::check(__VA_ARGS__))

}  // namespace lockstep::testing
