// What all three programs need to refuse a bad flag.
#pragma once

#include <charconv>
#include <optional>

#include <fmt/ranges.h>

#include <lockstep/base/error.h>

namespace lockstep::program {

template <class... Args>
[[noreturn]] void bad_input(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::input, fmt::vformat(format, fmt::make_format_args(args...)));
}

/// The number that is the whole of `text`, if it is one.
template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && stop == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace lockstep::program
