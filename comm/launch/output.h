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

/// One stream of one rank.
class LineReader {
 public:
  using Deliver = std::function<void(std::string_view lines)>;

  /// If `terminal` is one, the rank gets a pseudo-terminal of its size, and so behaves as it would
  /// there; a carriage return then ends a line too, as progress bars need. Otherwise it gets a
  /// pipe.
  LineReader(int terminal, Deliver deliver);

  /// The rank's end. Take it once.
  Descriptor take_writer() { return std::move(writer_); }
  int source() const { return reader_.get(); }

  /// Delivers the complete lines that can be read now. Returns false at the end of the stream.
  bool pump();

  /// After the rank has ended: delivers all that is left, ending an unfinished line.
  void finish();

 private:
  ssize_t read_some();

  Descriptor reader_;
  Descriptor writer_;
  std::string_view line_ends_ = "\n";
  std::string unfinished_;
  Deliver deliver_;
};

/// All ranks' streams. Their lines go to the plan's `capture`, or else to this process's standard
/// output and error.
class JobOutput {
 public:
  /// `loop` reads the streams. If a write fails, `on_failure` is called while errno says why.
  JobOutput(const LaunchPlan& plan, EventLoop& loop, std::function<void(int fd)> on_failure)
      : plan_(plan), loop_(loop), on_failure_(std::move(on_failure)) {}

  /// The standard output and error for a new process. The second is none if the first serves both.
  std::pair<Descriptor, Descriptor> open(int rank);

  /// Call it when the rank's process has ended, and again when its children have.
  void finish(int rank);

  void write(int rank, int fd, std::string_view lines);

 private:
  const LaunchPlan& plan_;
  EventLoop& loop_;
  std::function<void(int fd)> on_failure_;
  std::multimap<int, LineReader> streams_;  ///< By rank.
  bool status_line_showing_ = false;
};

}  // namespace lockstep::detail
