// Carries the ranks' output to the launcher's, a whole line at a time.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include <lockstep/comm/launch.h>

#include "base/os/descriptor.h"
#include "comm/net/event_loop.h"

namespace lockstep::detail {

/// All ranks' streams. Their lines go to the plan's `capture`, or else to this process's standard
/// output and error.
class JobOutput {
 public:
  /// `loop` reads the streams. If a write fails, `on_failure` is called while errno says why.
  JobOutput(const LaunchPlan& plan, EventLoop& loop, std::function<void(int fd)> on_failure)
      : plan_(plan), loop_(loop), on_failure_(std::move(on_failure)) {}

  /// The standard output and error for a new process. The second is none if the first serves both.
  std::pair<Descriptor, Descriptor> open(int rank);

  /// Call it when the rank's process has ended, and again when its children have. It passes on all
  /// that is left, and ends an unfinished line.
  void finish(int rank);

  void write(int rank, int fd, std::string_view lines);

 private:
  /// One rank's standard output or error.
  struct Stream {
    int rank = 0;
    int fd = 0;  ///< Which of the two it is.
    Descriptor reader;
    std::string_view line_ends = "\n";
    std::string unfinished;
  };

  /// Returns the rank's end.
  Descriptor open_stream(int rank, int fd);

  /// Passes on the lines that one read completes. Returns what that read returned.
  ssize_t read_some(Stream& stream);

  const LaunchPlan& plan_;
  EventLoop& loop_;
  std::function<void(int fd)> on_failure_;
  std::multimap<int, Stream> streams_;  ///< By rank.
  bool status_line_showing_ = false;
};

}  // namespace lockstep::detail
