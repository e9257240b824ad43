// The one piece of memory that all ranks of a job map. It starts as zeros.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "base/os/local_socket.h"
#include "comm/group/backend.h"

namespace lockstep::detail::shm {

// What two ranks write never shares a cache line.
inline constexpr std::size_t cache_line = 64;

/// Tells another member that the slot with its data is ready, and which call that is for.
struct alignas(cache_line) Header {
  std::atomic<std::uint64_t> number;  ///< Among the headers of this channel, from 1. Written last.
  Signature signature;
  bool more;     ///< The writer needs another round.
  bool in_slot;  ///< Otherwise its data is here.
  alignas(32) std::array<std::byte, 32> data;
};

/// From one rank to another.
struct Channel {
  std::array<Header, 2> headers;  ///< By the parity of their number.

  alignas(cache_line) std::atomic<std::uint64_t> pieces_sent;
  Envelope envelope;  ///< Of the message whose pieces those are.

  alignas(cache_line) std::atomic<std::uint64_t> pieces_read;
};

/// Which of a rank's threads waits: the one that runs operations, or one of its Mailbox's.
enum class Role : std::uint8_t { operations, sending, listening };
inline constexpr int roles = 3;

/// The word on which such a thread sleeps in the kernel.
struct alignas(cache_line) Futex {
  std::atomic<std::int32_t> awaited;
};

/// It has no name, so it ends with the last rank that maps it and takes no room in /dev/shm. Up to
/// 64 ranks it is under 32 MiB. Beyond 256 it grows by 512 bytes for each ordered pair.
class Region {
 public:
  /// Throws std::system_error.
  static Descriptor create(int ranks) try {
    return make_shared_memory(bytes_for(ranks));
  } catch (const std::system_error& error) {
    const std::string mib = std::to_string(bytes_for(ranks) >> 20);
    throw std::system_error(error.code(), "cannot have " + mib + " MiB of shared memory");
  }

  Region(const Descriptor& memory, int ranks)
      : ranks_(ranks), mapping_(map_shared_memory(memory, bytes_for(ranks))) {}

  int ranks() const { return ranks_; }
  std::size_t slot_bytes() const { return slot_bytes_; }
  std::size_t send_buffer_bytes() const { return send_buffer_bytes_; }

  /// A buffer for the data of collectives. Two ranks share this one and that of the reverse order.
  std::byte* slot(int from, int to) const {
    return slots_ + (((from * (ranks_ - 1)) + to - (to > from ? 1 : 0)) * slot_bytes_);
  }

  /// For messages. A rank has two, so that it can fill one while the other is read.
  std::byte* send_buffer(int rank, std::uint64_t parity) const {
    return send_buffers_ + ((std::size_t{2} * rank + parity % 2) * send_buffer_bytes_);
  }
  Channel& channel(int from, int to) const { return channels_[(from * ranks_) + to]; }
  Futex& futex(int rank, Role role) const {
    return futexes_[(rank * roles) + static_cast<int>(role)];
  }

 private:
  static constexpr std::size_t kib = 1024;

  static std::size_t slot_bytes_for(std::size_t ranks) {
    return std::clamp<std::size_t>(std::bit_floor(16 * kib * kib / ranks / ranks), 256, 512 * kib);
  }

  static std::size_t send_buffer_bytes_for(std::size_t ranks) {
    return std::min(std::bit_floor(4 * kib * kib / ranks), 256 * kib);
  }

  static std::size_t bytes_for(std::size_t ranks) {
    return ranks * (2 * send_buffer_bytes_for(ranks) + (ranks - 1) * slot_bytes_for(ranks) +
                    ranks * sizeof(Channel) + roles * sizeof(Futex));
  }

  int ranks_;
  std::size_t slot_bytes_ = slot_bytes_for(ranks_);
  std::size_t send_buffer_bytes_ = send_buffer_bytes_for(ranks_);
  std::shared_ptr<void> mapping_;

  // Each of these four arrays begins where the one before it ends.
  std::byte* send_buffers_ = static_cast<std::byte*>(mapping_.get());
  std::byte* slots_ = send_buffer(ranks_, 0);
  Channel* channels_ = reinterpret_cast<Channel*>(slot(ranks_, 0));
  Futex* futexes_ = reinterpret_cast<Futex*>(&channel(ranks_, 0));
};

}  // namespace lockstep::detail::shm
