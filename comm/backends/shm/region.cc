#include "comm/backends/shm/region.h"

#include <algorithm>
#include <bit>

#include "base/os/local_socket.h"

namespace lockstep::detail::shm {
namespace {

constexpr std::size_t kib = 1024;

std::size_t slot_bytes_for(std::size_t ranks) {
  return std::clamp<std::size_t>(std::bit_floor(16 * kib * kib / ranks / ranks), 256, 512 * kib);
}

std::size_t send_buffer_bytes_for(std::size_t ranks) {
  return std::min(std::bit_floor(4 * kib * kib / ranks), 256 * kib);
}

std::size_t bytes_for(std::size_t ranks) {
  return ranks * (2 * send_buffer_bytes_for(ranks) + (ranks - 1) * slot_bytes_for(ranks) +
                  ranks * sizeof(Channel) + sizeof(Futex));
}

}  // namespace

Descriptor Region::create(int ranks) try {
  return make_shared_memory(bytes_for(ranks));
} catch (const std::system_error& error) {
  throw std::system_error(error.code(), "cannot have " + std::to_string(bytes_for(ranks) >> 20) +
                                            " MiB of shared memory");
}

Region::Region(const Descriptor& memory, int ranks)
    : ranks_(ranks),
      slot_bytes_(slot_bytes_for(ranks)),
      send_buffer_bytes_(send_buffer_bytes_for(ranks)),
      mapping_(map_shared_memory(memory, bytes_for(ranks))) {
  send_buffers_ = static_cast<std::byte*>(mapping_.get());
  slots_ = send_buffer(ranks, 0);
  channels_ = reinterpret_cast<Channel*>(slot(ranks, 0));
  futexes_ = reinterpret_cast<Futex*>(&channel(ranks, 0));
}

}  // namespace lockstep::detail::shm
