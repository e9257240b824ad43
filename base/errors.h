// Shorthand for throwing an Error with a formatted message. Every layer's sources use it.
#pragma once

// Under nvcc, fmt turns constexpr off and then relies on it. Formats go unchecked there; a C++
// compiler checks the same files for the tests.
#ifdef __CUDACC__
#define FMT_USE_CONSTEXPR 1
#include <fmt/core.h>
#else
#include <fmt/format.h>
#endif

#include <lockstep/base/error.h>

namespace lockstep::detail {

#ifdef __CUDACC__
template <class... Args>
using Format = std::string_view;
#else
template <class... Args>
using Format = fmt::format_string<Args...>;
#endif

template <class... Args>
[[noreturn]] void throw_error(ErrorKind kind, Format<Args...> format, Args&&... args) {
  throw Error(kind, fmt::vformat(format, fmt::make_format_args(args...)));
}

/// For a call that breaks its contract.
template <class... Args>
[[noreturn]] void bad_argument(Format<Args...> format, Args&&... args) {
  throw Error(ErrorKind::argument, fmt::vformat(format, fmt::make_format_args(args...)));
}

/// For a bad flag, setting or file.
template <class... Args>
[[noreturn]] void bad_input(Format<Args...> format, Args&&... args) {
  throw Error(ErrorKind::input, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace lockstep::detail
