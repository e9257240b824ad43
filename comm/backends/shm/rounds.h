#pragma once

#include <span>

#include "comm/backends/shm/waiter.h"
#include "comm/group/operation.h"

namespace lockstep::detail::shm {

/// A collective is a series of rounds. In each, a member copies its data for every other member
/// into a slot, writes each a header with the call's signature, waits for their headers, and reads
/// their slots.
///
/// Two ranks have two slots between them, and swap them in a round. So nobody waits for a slot to
/// be free, and each writes to memory that it has just read, which its cache owns. Between cores
/// that share no cache, that is three times as fast as always writing to the same slot.
class Rounds {
 public:
  Rounds(const Region& region, Waiter& waiter, int rank)
      : region_(region), waiter_(waiter), rank_(rank), pairs_(region.ranks()) {}

  /// The most that `put` takes. It is a whole number of cache lines.
  std::size_t slot_bytes() const { return region_.slot_bytes(); }

  void begin(const Membership& group, const Signature& signature);

  /// For another member, in the coming round. This ends the life of what arrived from it.
  void put(int member, std::span<const std::byte> data);

  /// Returns whether any member needs `more`. Throws Disagreement if the signatures differ.
  bool meet(bool more);

  /// What each other member put, by member. The caller may set its own entry.
  std::span<const std::byte*> arrivals() { return arrivals_; }

 private:
  /// This rank's dealings with another.
  struct Pair {
    std::uint64_t headers = 0;  ///< As many go each way.
    bool swapped = false;       ///< Each holds the slot that the other began with.
    bool filled = false;        ///< For the coming round.
  };

  Header& next_header(int peer) const {
    return region_.channel(rank_, peer).headers[(pairs_[peer].headers + 1) % 2];
  }
  std::byte* slot(int peer, bool own) const {
    return own == pairs_[peer].swapped ? region_.slot(peer, rank_) : region_.slot(rank_, peer);
  }

  const Region& region_;
  Waiter& waiter_;
  int rank_;
  std::vector<Pair> pairs_;       ///< By world rank.
  std::span<const int> members_;  ///< Their world ranks.
  Signature signature_;
  std::vector<const std::byte*> arrivals_;
};

}  // namespace lockstep::detail::shm
