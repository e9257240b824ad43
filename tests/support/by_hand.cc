#include "tests/support/by_hand.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <stdexcept>

#include "comm/net/sockets.h"

namespace lockstep::testing {

// Bound but not listening, and with the address reusable.
ReservedPort::ReservedPort() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const int yes = 1;
  setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    throw std::runtime_error("cannot reserve a port");
  }
}

int ReservedPort::number() const { return detail::local_port(socket_); }

JobByHand::JobByHand(int world_size, Program::Environment shared)
    : world_size_(world_size), shared_(std::move(shared)) {
  shared_.insert({{"WORLD_SIZE", std::to_string(world_size)},
                  {"MASTER_ADDR", "127.0.0.1"},
                  {"MASTER_PORT", std::to_string(port())}});
}

Program& JobByHand::start(int rank, const std::vector<std::string>& command,
                          Program::Environment own) {
  own.insert(shared_.begin(), shared_.end());
  own.emplace("RANK", std::to_string(rank));
  return processes_.emplace_back(command, own);
}

void JobByHand::start_all(const std::vector<std::string>& command) {
  for (int rank = 0; rank < world_size_; ++rank) start(rank, command);
}

std::vector<ProgramResult> JobByHand::wait() {
  std::vector<ProgramResult> results;
  results.reserve(processes_.size());
  for (Program& process : processes_) results.push_back(process.wait());
  return results;
}

}  // namespace lockstep::testing
