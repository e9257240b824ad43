// Phrases that reports share, and strict parsing of numbers.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/base/seconds.h>

namespace lockstep::detail {

/// What was decided or left out, to be told to the user.
using Warnings = std::vector<std::string>;

/// "rank 2", or "ranks 0, 2-5".
std::string name_ranks(std::vector<int> ranks);

/// `one` if there is a single rank, else `many`.
inline std::string_view verb_for(const std::vector<int>& ranks, std::string_view one,
                                 std::string_view many) {
  return ranks.size() == 1 ? one : many;
}

/// A group by its world ranks, such as "{2, 0, 3}" or "{0, ..., 63}".
std::string name_group(const std::vector<int>& members);

/// Such as "0.5 s" or "30 s".
std::string name_duration(Seconds duration);

/// Such as "SIGSEGV (Segmentation fault)".
std::string name_signal(int signal);

/// In quotes for a message: shortened, and with nothing that a terminal would obey.
std::string quote(std::string_view utf8);

/// Such as "'cat', 'dog', 'eel' and 7 more".
std::string list_some(const std::vector<std::string>& values, std::size_t most = 6);

/// A finite number, with a point or a comma before its decimals.
std::optional<double> read_number(std::string_view cell);

/// Throws an Error of kind `input` for a path such as "s3://bucket" or "~/run", which would
/// otherwise mean a local folder called "s3:" or "~".
void check_is_local(const std::string& path);

/// What `errno` stands for.
std::string last_system_error();

/// Its message. But if a process or a thread could not start, the system says only "try again", so
/// this names the limits.
std::string message_of(const std::exception& error);

/// The number that is the whole of `text`, if it is one and fits.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || stop != text.end()) return std::nullopt;
  return value;
}

}  // namespace lockstep::detail
