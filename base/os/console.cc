#include "base/os/console.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include <fmt/format.h>

namespace lockstep::detail {
namespace {

std::atomic<bool> failure_printed = false;

}  // namespace

std::string signed_line(std::string_view message) {
  return fmt::format("{}: {}\n", program_invocation_short_name, printable(message));
}

void print_failure_once(const Error& error) {
  if (!failure_printed.exchange(true)) write_fully(STDERR_FILENO, signed_line(error.what()));
}

void set_failure_printed(bool printed) { failure_printed = printed; }

int exit_status_for(const Error& error) {
  if (error.signal() != 0) return 128 + error.signal();
  return error.kind() == ErrorKind::input ? 2 : 1;
}

void reserve_standard_streams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

bool write_fully(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd watched{fd, POLLOUT, 0};
      poll(&watched, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace lockstep::detail

std::string lockstep::printable(std::string_view text) {
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    // The second set of control characters takes two bytes in UTF-8.
    const bool is_wide = text[i] == '\xC2' && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;
    const auto code = static_cast<unsigned char>(text[is_wide ? ++i : i]);
    if (is_wide || code == 0x7F || (code < ' ' && code != '\n' && code != '\t')) {
      shown += fmt::format("\\u{:04x}", code);
    } else {
      shown += text[i];
    }
  }
  return shown;
}

void lockstep::print_warning(std::string_view message) {
  detail::write_fully(STDERR_FILENO, detail::signed_line(fmt::format("warning: {}", message)));
}
