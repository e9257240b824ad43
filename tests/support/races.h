// For the few tests that a sanitizer cannot take as they are.
#pragma once

namespace lockstep::testing {

#ifdef __SANITIZE_THREAD__
inline constexpr bool under_thread_sanitizer = true;
#else
inline constexpr bool under_thread_sanitizer = false;
#endif

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
inline constexpr bool under_sanitizer = true;
#else
inline constexpr bool under_sanitizer = false;
#endif

/// Reads a value that an operation in flight is writing, to see how far it has come.
template <class T>
[[gnu::no_sanitize_thread]] T peek(const volatile T& value) {
  return value;
}

}  // namespace lockstep::testing
