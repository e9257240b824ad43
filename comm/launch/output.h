// Carries the ranks' output to the launcher's, a whole line at a time.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/os/descriptor.h"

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

/// Writes whole lines to this process's standard output and error.
class LineWriter {
 public:
  /// Returns whether it worked; if not, errno says why.
  bool write(int fd, std::string_view lines);

 private:
  bool status_line_showing_ = false;
};

/// Whether standard output and standard error go to the same place.
bool streams_are_joined();

}  // namespace lockstep::detail
