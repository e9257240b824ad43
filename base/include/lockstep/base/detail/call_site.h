#pragma once

#include <source_location>
#include <utility>

namespace lockstep::detail {

/// A line of a program, in any language. The file's name must last as long as the process.
struct Place {
  Place() = default;
  Place(const char* file_name, unsigned line_number) : file(file_name), line(line_number) {}
  Place(std::source_location where) : Place(where.file_name(), where.line()) {}

  const char* file = "";
  unsigned line = 0;
};

/// While it lives, reports give `where` as the place of this thread's calls on any Group. So the
/// collectives inside a function such as Trainer::step lead a user to the line that called it. If
/// CallSites are nested, the outermost counts.
class CallSite {
 public:
  explicit CallSite(Place where) : where_(or_else(where)) {}
  ~CallSite() { current = outer_; }
  CallSite(const CallSite&) = delete;
  CallSite& operator=(const CallSite&) = delete;

  /// The place of this thread's CallSite, or `own` if it has none.
  static Place or_else(Place own) { return current != nullptr ? current->where_ : own; }

 private:
  static inline thread_local const CallSite* current = nullptr;

  Place where_;
  const CallSite* outer_ = std::exchange(current, this);
};

}  // namespace lockstep::detail
