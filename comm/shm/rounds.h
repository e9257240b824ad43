#pragma once

#include <span>
#include <vector>

#include "comm/group/operation.h"
#include "comm/shm/waiter.h"

namespace lockstep::detail::shm {

/// A collective is a series of rounds. In each, a member fills a tray for every other member,
/// leaves each a note with the signature, waits for their notes, and reads their trays.
///
/// Two ranks have two trays between them, and swap them in a round. So nobody waits for a tray to
/// be free, and each writes to memory that it has just read, which its cache owns. Between cores
/// that share no cache, that is three times as fast as writing to a tray of one's own.
class Rounds {
 public:
  Rounds(const Region& region, Waiter& waiter, int rank)
      : region_(region), waiter_(waiter), rank_(rank), pairs_(region.ranks()) {}

  /// The most that `put` takes. It is a whole number of cache lines.
  std::size_t tray_bytes() const { return region_.tray_bytes(); }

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
    std::uint64_t notes = 0;  ///< As many go each way.
    bool swapped = false;     ///< Each holds the tray that the other began with.
    bool filled = false;      ///< For the coming round.
  };

  Note& next_note(int peer) const {
    return region_.channel(rank_, peer).notes[(pairs_[peer].notes + 1) % 2];
  }
  std::byte* tray(int peer, bool own) const {
    return own == pairs_[peer].swapped ? region_.tray(peer, rank_) : region_.tray(rank_, peer);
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
