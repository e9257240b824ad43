// The one piece of memory that all ranks of a job map. It starts as zeros.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "comm/group/signature.h"
#include "comm/net/descriptor.h"

namespace lockstep::detail::shm {

// What two ranks write never shares a cache line.
inline constexpr std::size_t cache_line = 64;

/// A member's word to another that its tray is ready.
struct alignas(cache_line) Note {
  std::atomic<std::uint64_t> number;  ///< Among the notes of this channel, from 1. Written last.
  Signature signature;
  bool more;     ///< The writer needs another round.
  bool in_tray;  ///< Otherwise its data is here.
  alignas(32) std::array<std::byte, 32> data;
};

/// From one rank to another.
struct Channel {
  std::array<Note, 2> notes;  ///< By the parity of their number.

  alignas(cache_line) std::atomic<std::uint64_t> pieces_sent;
  std::uint64_t message_signature;

  alignas(cache_line) std::atomic<std::uint64_t> pieces_read;
};

/// The futex on which a rank sleeps.
struct alignas(cache_line) Bell {
  std::atomic<std::int32_t> awaited;
};

/// It has no name, so it ends with the last rank that maps it and takes no room in /dev/shm. Up to
/// 64 ranks it is under 32 MiB. Beyond 256 it grows by 512 bytes for each ordered pair.
class Region {
 public:
  /// All its pages are reserved, so using them cannot fail. Throws std::system_error.
  static Descriptor create(int ranks);

  Region(const Descriptor& memory, int ranks);
  ~Region();
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  int ranks() const { return ranks_; }
  std::size_t tray_bytes() const { return tray_bytes_; }
  std::size_t outbox_bytes() const { return outbox_bytes_; }

  /// For collectives. Two ranks share this one and that of the reverse order.
  std::byte* tray(int from, int to) const {
    return trays_ + (((from * (ranks_ - 1)) + to - (to > from ? 1 : 0)) * tray_bytes_);
  }

  /// For messages. A rank has two, so that it can fill one while the other is read.
  std::byte* outbox(int rank, std::uint64_t parity) const {
    return outboxes_ + ((std::size_t{2} * rank + parity % 2) * outbox_bytes_);
  }
  Channel& channel(int from, int to) const { return channels_[(from * ranks_) + to]; }
  Bell& bell(int rank) const { return bells_[rank]; }

 private:
  int ranks_;
  std::size_t tray_bytes_;
  std::size_t outbox_bytes_;
  std::byte* outboxes_;
  std::byte* trays_;
  Channel* channels_;
  Bell* bells_;
};

}  // namespace lockstep::detail::shm
