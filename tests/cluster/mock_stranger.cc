// Preloaded into a rank, this puts a stranger between Gloo and each rank that calls it. Only Gloo
// calls accept, since Lockstep calls accept4.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string_view>

namespace {

/// Keeps the real caller's connection open, and calls the listener in its place.
[[noreturn]] void be_the_stranger(int listener) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  getsockname(listener, address, &size);
  const int own = socket(storage.ss_family, SOCK_STREAM, 0);
  alarm(60);
  constexpr std::string_view news = "the stranger got data\n";
  char byte = 0;
  const bool got_data = connect(own, address, size) == 0 && read(own, &byte, 1) > 0;
  _exit(got_data && write(STDERR_FILENO, news.data(), news.size()) > 0 ? 1 : 0);
}

}  // namespace

extern "C" int accept(int fd, sockaddr* addr, socklen_t* addr_len) {
  const int caller = accept4(fd, addr, addr_len, 0);
  if (caller < 0) return caller;
  if (fork() == 0) be_the_stranger(fd);
  close(caller);
  pollfd waiting{fd, POLLIN, 0};
  poll(&waiting, 1, 30'000);
  return accept4(fd, addr, addr_len, 0);
}
