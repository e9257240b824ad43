// Carries the ranks' output to the launcher's, a whole line at a time.
#pragma once

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <map>

#include <lockstep/comm/launch.h>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/text.h"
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
  std::pair<Descriptor, Descriptor> open(int rank) {
    struct stat out{};
    struct stat err{};
    // Two streams that end in one place share a pipe, which keeps their lines in order.
    const bool shares_pipe = !plan_.capture && fstat(STDOUT_FILENO, &out) == 0 &&
                             fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
                             out.st_ino == err.st_ino;
    return {open_stream(rank, STDOUT_FILENO),
            shares_pipe ? Descriptor() : open_stream(rank, STDERR_FILENO)};
  }

  /// Call it when the rank's process has ended, and again when its children have. It passes on all
  /// that is left, and ends an unfinished line.
  void finish(int rank) {
    for (auto [entry, end] = streams_.equal_range(rank); entry != end; ++entry) {
      Stream& stream = entry->second;
      // Bounded, since a process that the rank left behind may still be writing.
      int reads_left = 256;
      while (reads_left > 0 && read_some(stream) > 0) --reads_left;
      if (!stream.unfinished.empty())
        write(rank, stream.fd, std::exchange(stream.unfinished, {}) + '\n');
    }
  }

  void write(int rank, int fd, std::string_view lines) {
    if (plan_.capture) return plan_.capture(rank, fd, lines);
    // A progress bar leaves the cursor at the start of its line. Erase it before writing over it,
    // unless what comes is the second half of a "\r\n".
    const bool erase = isatty(fd) != 0 &&
                       std::exchange(status_line_showing_, lines.ends_with('\r')) &&
                       !lines.starts_with('\n');
    if (!write_fully(fd, erase ? "\x1b[K" + std::string(lines) : lines)) on_failure_(fd);
  }

 private:
  /// Output that never ends its line must not take all memory.
  static constexpr std::size_t longest_line = std::size_t{16} << 20;

  /// One rank's standard output or error.
  struct Stream {
    int rank = 0;
    int fd = 0;  ///< Which of the two it is.
    Descriptor reader;
    std::string_view line_ends = "\n";
    std::string unfinished;
  };

  static bool open_pseudo_terminal(int like, Descriptor& reader, Descriptor& writer) {
    constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    reader = Descriptor(posix_openpt(flags));
    if (!reader || unlockpt(reader.get()) != 0) return false;
    writer = Descriptor(ioctl(reader.get(), TIOCGPTPEER, flags));
    termios mode{};
    if (!writer || tcgetattr(writer.get(), &mode) != 0) return false;
    cfmakeraw(&mode);  // The real terminal translates newlines, once.
    tcsetattr(writer.get(), TCSANOW, &mode);
    winsize size{};
    if (ioctl(like, TIOCGWINSZ, &size) == 0) ioctl(writer.get(), TIOCSWINSZ, &size);
    return true;
  }

  /// Returns the rank's end. If our own stream is a terminal, the rank gets a pseudo-terminal of
  /// its size, and so behaves as it would there. A carriage return then ends a line too, as
  /// progress bars need.
  Descriptor open_stream(int rank, int fd) {
    Stream& stream = streams_.emplace(rank, Stream{rank, fd})->second;
    Descriptor writer;
    if (!plan_.capture && isatty(fd) != 0 && open_pseudo_terminal(fd, stream.reader, writer)) {
      stream.line_ends = "\r\n";
    } else {
      std::array<int, 2> ends{};
      if (pipe2(ends.data(), O_CLOEXEC) != 0)
        throw_error(ErrorKind::startup, "cannot make a pipe for a rank: {}", last_system_error());
      stream.reader = Descriptor(ends[0]);
      writer = Descriptor(ends[1]);
    }
    loop_.on_readable(stream.reader.get(), [this, &stream] {
      const ssize_t count = read_some(stream);
      return count > 0 || (count < 0 && errno == EAGAIN);
    });
    return writer;
  }

  /// Passes on the lines that one read completes. Returns what that read returned.
  ssize_t read_some(Stream& stream) {
    std::array<char, 65536> chunk;
    const ssize_t count = TEMP_FAILURE_RETRY(read(stream.reader.get(), chunk.data(), chunk.size()));
    if (count <= 0) return count;
    const std::string_view fresh(chunk.data(), count);
    const std::size_t last_end = fresh.find_last_of(stream.line_ends);
    const std::size_t complete = last_end == std::string_view::npos ? 0 : last_end + 1;
    stream.unfinished += fresh.substr(0, complete);
    if (complete > 0 || stream.unfinished.size() > longest_line) {
      write(stream.rank, stream.fd, stream.unfinished);
      stream.unfinished.clear();
    }
    stream.unfinished += fresh.substr(complete);
    return count;
  }

  const LaunchPlan& plan_;
  EventLoop& loop_;
  std::function<void(int fd)> on_failure_;
  std::multimap<int, Stream> streams_;  ///< By rank.
  bool status_line_showing_ = false;
};

}  // namespace lockstep::detail
