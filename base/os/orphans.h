#pragma once

#include <sys/types.h>

#include <set>
#include <string>

#include <lockstep/base/seconds.h>

namespace lockstep::detail {

/// While this lives, a process that our children leave behind becomes our own child, and when this
/// ends, so does every such process. Linux gives orphans to the main thread, so on any other thread
/// it does nothing.
class Orphans {
 public:
  /// Children that this process already has may leave orphans too, and those are not ours to end.
  /// If there are any, only orphans with `mark` in their environment count.
  explicit Orphans(std::string mark);
  ~Orphans();
  Orphans(const Orphans&) = delete;
  Orphans& operator=(const Orphans&) = delete;

  /// Names a child that was started on purpose, and that somebody else waits for.
  void leave_alone(pid_t child) { known_.insert(child); }

  /// Collects those that have ended, and returns the others.
  std::set<pid_t> reap() const;

  /// Call it again and again, with the time since the first call, until it returns true. Orphans
  /// get a second to finish, as a filter of a log needs. Then they get SIGTERM, and after another
  /// second SIGKILL.
  bool wind_down(Seconds waited);

  /// The same in one call that blocks, without the first second.
  void end_all();

 private:
  bool is_ours(pid_t orphan) const;

  bool adopts_;
  int adopted_before_ = 0;
  std::set<pid_t> known_;
  std::string mark_;       ///< Empty if every orphan is ours.
  std::set<pid_t> asked_;  ///< To end.
};

}  // namespace lockstep::detail
