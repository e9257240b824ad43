#pragma once

#include <dlfcn.h>

#include <optional>
#include <string>

namespace lockstep::detail::gpu {

/// One of NVIDIA's libraries, loaded now rather than at the program's start, and for good.
class Library {
 public:
  /// Looks for `file` where the system looks, and then where the build found NVIDIA's headers.
  explicit Library(const std::string& file) {
    for (const char* folder : {"", LOCKSTEP_CUDA_LIBRARY_DIR "/", LOCKSTEP_NCCL_LIBRARY_DIR "/"}) {
      if (handle_ == nullptr) handle_ = dlopen((folder + file).c_str(), RTLD_NOW);
      if (handle_ == nullptr && !problem_) problem_ = dlerror();
    }
    if (handle_ != nullptr) problem_.reset();
  }

  /// Null if it is missing, or the library is.
  void* find(const char* symbol) {
    if (handle_ == nullptr) return nullptr;
    void* const found = dlsym(handle_, symbol);
    if (found == nullptr && !problem_) problem_ = dlerror();
    return found;
  }

  /// What was missing first.
  const std::optional<std::string>& problem() const { return problem_; }

 private:
  void* handle_ = nullptr;
  std::optional<std::string> problem_;
};

}  // namespace lockstep::detail::gpu

/// Declares a member that points to the function `name`, with the type that its header gives it.
/// An earlier member, `library`, must be the Library.
// NOLINTBEGIN(bugprone-macro-parentheses): one use is a declarator.
#define LOCKSTEP_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(#name))
// NOLINTEND(bugprone-macro-parentheses)
