#pragma once

#include <source_location>
#include <utility>

namespace lockstep::detail {

/// While it lives, reports give `where` as the place of this thread's calls on any Group. So the
/// collectives inside a function such as Trainer::step lead a user to the line that called it. Of
/// nested ones, the outermost counts.
class CallSite {
 public:
  explicit CallSite(std::source_location where) : where_(or_else(where)) {}
  ~CallSite() { current = outer_; }
  CallSite(const CallSite&) = delete;
  CallSite& operator=(const CallSite&) = delete;

  /// The place in force, or `own` if there is none.
  static std::source_location or_else(std::source_location own) {
    return current != nullptr ? current->where_ : own;
  }

 private:
  static inline thread_local const CallSite* current = nullptr;

  std::source_location where_;
  const CallSite* outer_ = std::exchange(current, this);
};

}  // namespace lockstep::detail
