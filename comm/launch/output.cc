#include "comm/launch/output.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/text.h"

namespace lockstep::detail {
namespace {

// Output that never ends its line must not take all memory.
constexpr std::size_t longest_line = std::size_t{16} << 20;

bool open_pseudo_terminal(int like, Descriptor& reader, Descriptor& writer) {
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

/// Whether standard output and standard error go to the same place.
bool streams_are_joined() {
  struct stat out{};
  struct stat err{};
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
         out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

}  // namespace

LineReader::LineReader(int terminal, Deliver deliver) : deliver_(std::move(deliver)) {
  if (isatty(terminal) != 0 && open_pseudo_terminal(terminal, reader_, writer_)) {
    line_ends_ = "\r\n";
  } else {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
      throw_error(ErrorKind::startup, "cannot make a pipe for a rank: {}", last_system_error());
    }
    reader_ = Descriptor(ends[0]);
    writer_ = Descriptor(ends[1]);
  }
  fcntl(reader_.get(), F_SETFL, O_NONBLOCK);
}

ssize_t LineReader::read_some() {
  std::array<char, 65536> chunk;
  const ssize_t count = TEMP_FAILURE_RETRY(read(reader_.get(), chunk.data(), chunk.size()));
  if (count <= 0) return count;
  const std::string_view fresh(chunk.data(), count);
  const std::size_t last_end = fresh.find_last_of(line_ends_);
  const std::size_t complete = last_end == std::string_view::npos ? 0 : last_end + 1;
  unfinished_ += fresh.substr(0, complete);
  if (complete > 0 || unfinished_.size() > longest_line) {
    deliver_(unfinished_);
    unfinished_.clear();
  }
  unfinished_ += fresh.substr(complete);
  return count;
}

bool LineReader::pump() {
  const ssize_t count = read_some();
  return count > 0 || (count < 0 && errno == EAGAIN);
}

void LineReader::finish() {
  // Bounded, since a process that the rank left behind may still be writing.
  int reads_left = 256;
  while (reads_left > 0 && read_some() > 0) --reads_left;
  if (!unfinished_.empty()) deliver_(std::exchange(unfinished_, {}) + '\n');
}

std::pair<Descriptor, Descriptor> JobOutput::open(int rank) {
  const auto open_stream = [&](int fd) {
    const auto deliver = [this, rank, fd](std::string_view lines) { write(rank, fd, lines); };
    LineReader& reader =
        streams_.emplace(rank, LineReader(plan_.capture ? -1 : fd, deliver))->second;
    loop_.on_readable(reader.source(), [&reader] { return reader.pump(); });
    return reader.take_writer();
  };
  // Two streams that end in one place share a pipe, which keeps their lines in order.
  const bool shares_pipe = !plan_.capture && streams_are_joined();
  return {open_stream(STDOUT_FILENO), shares_pipe ? Descriptor() : open_stream(STDERR_FILENO)};
}

void JobOutput::finish(int rank) {
  for (auto [stream, end] = streams_.equal_range(rank); stream != end; ++stream)
    stream->second.finish();
}

void JobOutput::write(int rank, int fd, std::string_view lines) {
  if (plan_.capture) return plan_.capture(rank, fd, lines);
  // A progress bar leaves the cursor at the start of its line. Erase it before writing over it,
  // unless what comes is the second half of a "\r\n".
  const bool erase = isatty(fd) != 0 &&
                     std::exchange(status_line_showing_, lines.ends_with('\r')) &&
                     !lines.starts_with('\n');
  if (!write_fully(fd, erase ? "\x1b[K" + std::string(lines) : lines)) on_failure_(fd);
}

}  // namespace lockstep::detail
