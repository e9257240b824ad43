#include "comm/shm/region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <system_error>

namespace lockstep::detail::shm {
namespace {

constexpr std::size_t kib = 1024;

std::size_t tray_bytes_for(std::size_t ranks) {
  return std::clamp<std::size_t>(std::bit_floor(16 * kib * kib / ranks / ranks), 256, 512 * kib);
}

std::size_t outbox_bytes_for(std::size_t ranks) {
  return std::min(std::bit_floor(4 * kib * kib / ranks), 256 * kib);
}

std::size_t bytes_for(std::size_t ranks) {
  return ranks * (2 * outbox_bytes_for(ranks) + (ranks - 1) * tray_bytes_for(ranks) +
                  ranks * sizeof(Channel) + sizeof(Bell));
}

[[noreturn]] void fail(int error, int ranks) {
  throw std::system_error(
      error, std::generic_category(),
      "cannot have " + std::to_string(bytes_for(ranks) >> 20) + " MiB of shared memory");
}

}  // namespace

Descriptor Region::create(int ranks) {
  // The limit on files applies, and the kernel would enforce it with a signal.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes_for(ranks)) fail(EFBIG, ranks);
  Descriptor memory(memfd_create("lockstep", MFD_CLOEXEC));
  if (!memory || TEMP_FAILURE_RETRY(
                     fallocate(memory.get(), 0, 0, static_cast<off_t>(bytes_for(ranks)))) != 0) {
    fail(errno, ranks);
  }
  return memory;
}

Region::Region(const Descriptor& memory, int ranks)
    : ranks_(ranks), tray_bytes_(tray_bytes_for(ranks)), outbox_bytes_(outbox_bytes_for(ranks)) {
  void* const start =
      mmap(nullptr, bytes_for(ranks), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (start == MAP_FAILED) fail(errno, ranks);
  outboxes_ = static_cast<std::byte*>(start);
  trays_ = outbox(ranks, 0);
  channels_ = reinterpret_cast<Channel*>(tray(ranks, 0));
  bells_ = reinterpret_cast<Bell*>(&channel(ranks, 0));
}

Region::~Region() { munmap(outboxes_, bytes_for(ranks_)); }

}  // namespace lockstep::detail::shm
