#include "base/os/local_socket.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <exception>

namespace lockstep::detail {
namespace {

/// A new socket, on which `bind` or `connect` has been called with that name.
Descriptor local_socket(const std::string& name, decltype(&connect) bind_or_connect) {
  sockaddr_un address{.sun_family = AF_UNIX};
  // A name that starts with a zero byte is an abstract one.
  const std::size_t length = 1 + name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  Descriptor made(check_system(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)));
  check_system(bind_or_connect(made.get(), reinterpret_cast<const sockaddr*>(&address),
                               static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length)));
  return made;
}

/// One byte, with room for one descriptor.
struct DescriptorMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

void send_descriptor(const Descriptor& socket, int fd) {
  DescriptorMessage message;
  auto* const rights = reinterpret_cast<cmsghdr*>(message.control.data());
  *rights = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  check_system(sendmsg(socket.get(), &message.header, MSG_NOSIGNAL));
}

Descriptor receive_descriptor(const Descriptor& socket) {
  DescriptorMessage message;
  check_system(recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC));
  const cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) throw_system_error(EBADMSG);
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
  return Descriptor(fd);
}

}  // namespace

Descriptor listen_local(const std::string& name) {
  Descriptor socket = local_socket(name, bind);
  check_system(listen(socket.get(), SOMAXCONN));
  return socket;
}

Descriptor connect_local(const std::string& name) {
  Descriptor socket = local_socket(name, connect);
  if (!peer_may_be_trusted(socket)) throw_system_error(EACCES);
  return socket;
}

Descriptor accept_connection(const Descriptor& listener) {
  return Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

bool peer_may_be_trusted(const Descriptor& socket) {
  return socket_option<int>(socket, SO_DOMAIN) != AF_UNIX ||
         socket_option<ucred>(socket, SO_PEERCRED).uid == geteuid();
}

Descriptor make_shared_memory(std::size_t bytes) {
  // The limit on files applies, and the kernel would enforce it with a signal.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) throw_system_error(EFBIG);
  Descriptor memory(check_system(memfd_create("lockstep", MFD_CLOEXEC)));
  check_system(TEMP_FAILURE_RETRY(fallocate(memory.get(), 0, 0, static_cast<off_t>(bytes))));
  return memory;
}

std::shared_ptr<void> map_shared_memory(const Descriptor& memory, std::size_t bytes,
                                        bool is_writable) {
  const int access = is_writable ? PROT_READ | PROT_WRITE : PROT_READ;
  // Memory that is only read is data, whose page faults should not slow the first epoch.
  const int flags = is_writable ? MAP_SHARED : MAP_SHARED | MAP_POPULATE;
  void* const start = mmap(nullptr, bytes, access, flags, memory.get(), 0);
  if (start == MAP_FAILED) throw_system_error(errno);
  return {start, [bytes](void* address) { munmap(address, bytes); }};
}

Descriptor hand_over(const std::string& name, bool gives, const std::function<Descriptor()>& make,
                     const std::function<void()>& meet) {
  // Anyone can list the names of sockets, and containers often share a user. So half of the token
  // is kept back, and callers must present it.
  const std::string listed = name.substr(0, name.size() - 16);
  const std::string password = name.substr(listed.size());
  const auto knows_password = [&](const Descriptor& caller) {
    std::string given(password.size(), '\0');
    return recv(caller.get(), given.data(), given.size(), 0) > 0 && given == password;
  };
  Descriptor socket;
  Descriptor memory;
  std::exception_ptr failure;
  const auto step = [&](bool is_own, const auto& action) {
    try {
      if (is_own && !failure) action();
    } catch (const std::system_error&) {
      failure = std::current_exception();
    }
    meet();
  };
  step(gives, [&] {
    socket = listen_local(listed);
    memory = make();
  });
  step(!gives, [&] {
    socket = connect_local(listed);
    check_system(send(socket.get(), password.data(), password.size(), MSG_NOSIGNAL));
  });
  step(gives, [&] {
    while (const Descriptor caller = accept_connection(socket)) {
      if (peer_may_be_trusted(caller) && knows_password(caller))
        send_descriptor(caller, memory.get());
    }
  });
  if (failure) std::rethrow_exception(failure);
  return gives ? std::move(memory) : receive_descriptor(socket);
}

}  // namespace lockstep::detail
