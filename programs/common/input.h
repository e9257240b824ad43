// What all three programs need to refuse a bad flag, and to print a result.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <optional>
#include <system_error>

#include <fmt/ranges.h>

#include <lockstep/base/error.h>

namespace lockstep::program {

template <class... Args>
[[noreturn]] void bad_input(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::input, fmt::vformat(format, fmt::make_format_args(args...)));
}

inline std::string given_twice(std::string_view flag, std::string_view last,
                               std::string_view earlier) {
  return fmt::format("{} is given more than once: '{}' counts, and not '{}'", flag, last, earlier);
}

/// Prints on standard output. Throws an Error of kind `storage` if that fails.
inline void print_result(const std::string& result) {
  // A file or a pipe gets the very bytes.
  const std::string text = isatty(STDOUT_FILENO) != 0 ? printable(result) : result;
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0)
    return;
  throw Error(ErrorKind::storage,
              "cannot write to standard output: " +
                  (errno == EBADF ? "it is closed" : std::generic_category().message(errno)));
}

/// The number that is the whole of `text`, if it is one.
template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && stop == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace lockstep::program
