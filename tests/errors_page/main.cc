// The program "demo" of docs/errors.md. Its first argument names the failure that it causes.
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include <lockstep/comm/comm.h>

namespace {

using lockstep::Group;
using lockstep::Store;

/// Shuts down this rank's connections to other ranks, but not the one to the store.
void break_connections() {
  const char* store_port = std::getenv("LOCKSTEP_PORT");
  for (int fd = 3; fd < 100 && store_port != nullptr; ++fd) {
    sockaddr_in peer{};
    socklen_t size = sizeof(peer);
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
        peer.sin_family == AF_INET && std::to_string(ntohs(peer.sin_port)) != store_port) {
      shutdown(fd, SHUT_RDWR);
    }
  }
}

/// Dies as after a bad memory access. A sanitizer's handler would turn that into an exit status.
void crash() {
  std::signal(SIGSEGV, SIG_DFL);
  std::raise(SIGSEGV);
}

void cause(const std::string& failure, Group& world, Store& store) {
  const int rank = world.rank();
  std::vector<float> x(failure == "shape" && rank == 1 ? 5 : 4);
  if (failure == "argument" && rank >= 2) {
    const Group pair = world.subgroup({2, 3});
    pair.broadcast(x, /*root=*/rank == 2 ? 2 : 0);
  }
  if (failure == "missing" && rank == 3) store.get("address", lockstep::Seconds(0.2));
  if (failure == "mismatch" && rank == 0) world.barrier();
  if (failure == "deadlock" && rank < 2) world.recv(x, 1 - rank);
  if (failure == "finished" && rank == 1) return;
  if (failure == "exception" && rank == 2) throw std::out_of_range("the shelf is empty");
  if (failure == "exited" && rank == 2) std::exit(3);
  if (failure == "killed" && rank == 2) crash();
  if (failure == "unresponsive" && rank == 2) std::raise(SIGSTOP);
  if (failure == "timeout" && rank == 3) sleep(60);
  if (failure == "stopped" && rank == 0) {
    kill(getppid(), SIGTERM);
    sleep(60);
  }
  if (failure == "transport") {
    if (rank == 1) break_connections();
    world.barrier();
  }
  world.all_reduce(x);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const std::string failure = argc > 1 ? argv[1] : "";
  return lockstep::run(argc, argv,
                       [&](Group& world, Store& store) { cause(failure, world, store); },
                       {.world_size = 4});
}
