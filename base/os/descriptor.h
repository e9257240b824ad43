#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace lockstep::detail {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

[[noreturn]] inline void throw_system_error(int error) {
  throw std::system_error(error, std::generic_category());
}

/// Returns what a system call returned, or throws its error.
template <class Result>
Result check_system(Result result) {
  if (result < 0) throw_system_error(errno);
  return result;
}

template <class Value>
Value socket_option(const Descriptor& socket, int option) {
  Value value{};
  socklen_t size = sizeof(value);
  check_system(getsockopt(socket.get(), SOL_SOCKET, option, &value, &size));
  return value;
}

}  // namespace lockstep::detail
