// Preloaded into a rank, this brings a stranger to Gloo's ports. MOCK_STRANGER says what it does:
//
//   always   It gets between Gloo and each rank that calls.
//   once     It does that to the first caller only.
//   early    It calls the first port as soon as that is open, and hangs up, as a port scanner does.
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

namespace {

bool mode_is(std::string_view mode) {
  const char* const chosen = std::getenv("MOCK_STRANGER");
  return chosen != nullptr && chosen == mode;
}

bool is_first_time() {
  static std::atomic<bool> has_come = false;
  return !has_come.exchange(true);
}

int call(int listener) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  getsockname(listener, address, &size);
  const int own = socket(storage.ss_family, SOCK_STREAM, 0);
  constexpr std::string_view news = "the stranger called\n";
  return connect(own, address, size) == 0 && write(STDERR_FILENO, news.data(), news.size()) > 0
             ? own
             : -1;
}

/// Keeps the real caller's connection open, and calls the listener in its place.
[[noreturn]] void be_the_stranger(int listener) {
  alarm(60);
  constexpr std::string_view news = "the stranger got data\n";
  char byte = 0;
  const bool got_data = read(call(listener), &byte, 1) > 0;
  _exit(got_data && write(STDERR_FILENO, news.data(), news.size()) > 0 ? 1 : 0);
}

}  // namespace

// Lockstep's own ports have the longest queue, and Gloo's have a shorter one.
extern "C" int listen(int fd, int n) noexcept {
  const auto result = static_cast<int>(syscall(SYS_listen, fd, n));
  if (result == 0 && n != SOMAXCONN && mode_is("early") && is_first_time()) close(call(fd));
  return result;
}

// Only Gloo calls accept, since Lockstep calls accept4.
extern "C" int accept(int fd, sockaddr* addr, socklen_t* addr_len) {
  const int caller = accept4(fd, addr, addr_len, 0);
  if (caller < 0 || !(mode_is("always") || (mode_is("once") && is_first_time()))) return caller;
  if (fork() == 0) be_the_stranger(fd);
  close(caller);
  pollfd waiting{fd, POLLIN, 0};
  poll(&waiting, 1, 30'000);
  return accept4(fd, addr, addr_len, 0);
}
