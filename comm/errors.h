// Shorthand for throwing an Error with a formatted message. Every layer's sources use it.
#pragma once

#include <utility>

#include <fmt/format.h>

#include <lockstep/comm/error.h>

namespace lockstep::detail {

template <class... Args>
[[noreturn]] void throw_error(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// For a call that breaks its contract.
template <class... Args>
[[noreturn]] void bad_argument(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::argument, format, std::forward<Args>(args)...);
}

/// For a bad flag, setting or file.
template <class... Args>
[[noreturn]] void bad_input(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::input, format, std::forward<Args>(args)...);
}

}  // namespace lockstep::detail
