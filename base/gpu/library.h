#pragma once

#include <optional>
#include <string>

namespace lockstep::detail::gpu {

/// One of NVIDIA's libraries, loaded now rather than at the program's start, and for good.
class Library {
 public:
  /// Looks for `file` where the system looks, and then where the build found NVIDIA's headers.
  explicit Library(const std::string& file);

  /// Null if it is missing, or the library is.
  void* find(const char* symbol);

  /// What was missing first.
  const std::optional<std::string>& problem() const { return problem_; }

 private:
  void* handle_;
  std::optional<std::string> problem_;
};

}  // namespace lockstep::detail::gpu

/// Declares a member that points to the function `name`, with the type that its header gives it.
/// An earlier member, `library`, must be the Library.
// NOLINTBEGIN(bugprone-macro-parentheses): one use is a declarator.
#define LOCKSTEP_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(#name))
// NOLINTEND(bugprone-macro-parentheses)
