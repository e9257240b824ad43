#pragma once

#include <sys/types.h>

#include <set>

namespace lockstep::detail {

/// While this lives, a process that our children leave behind becomes our own child, and when this
/// ends, so does every such process. Linux gives orphans to the main thread, so on any other thread
/// it does nothing.
class Orphans {
 public:
  Orphans();
  ~Orphans();
  Orphans(const Orphans&) = delete;
  Orphans& operator=(const Orphans&) = delete;

  /// Names a child that was started on purpose, and that somebody else waits for.
  void leave_alone(pid_t child) { known_.insert(child); }

  /// Collects those that have ended, and returns the others.
  std::set<pid_t> reap() const;

  /// Asks each to end, and kills those that have not within a second.
  void end_all() const;

 private:
  bool adopts_;
  int adopted_before_ = 0;
  std::set<pid_t> known_;
};

}  // namespace lockstep::detail
