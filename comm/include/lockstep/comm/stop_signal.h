#pragma once

#include <cstdint>
#include <string>

#include <lockstep/comm/group.h>

namespace lockstep {

/// Lets the ranks save their work before a signal ends the job. While every rank holds a
/// StopSignal, the first SIGINT, SIGTERM or SIGHUP is only recorded, and `poll` returns it. The
/// same goes for SIGUSR1, SIGUSR2 and SIGXCPU, by which schedulers warn a job, unless the program
/// handles those.
///
/// A second SIGINT, SIGTERM or SIGHUP ends the job. If `poll` has not returned a recorded signal by
/// the time that the StopSignal is destroyed, that signal ends the job then. A rank can hold only
/// one StopSignal at a time.
class StopSignal {
 public:
  /// Throws Error if this rank holds one already.
  explicit StopSignal(Group world);
  ~StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  /// A collective, to call once in each step. Returns the signal that any rank got, or 0, and the
  /// same on all. It communicates only about ten times a second.
  int poll(Group::Where where = Group::Where::current());

  /// Throws the Error, of kind `stopped`, that makes the job exit with 128 plus that signal.
  /// `note` says what was saved.
  [[noreturn]] void stop(const std::string& note) const;

 private:
  Group world_;
  int agreed_ = 0;
  std::int64_t polls_between_looks_ = 1;
  std::int64_t polls_since_look_ = 0;
  double last_look_ = 0;
};

}  // namespace lockstep
