#pragma once

#include <vector>

#include "comm/group/parcels.h"
#include "comm/shm/rounds.h"

namespace lockstep::detail::shm {

/// Moves the data of a collective through the outboxes, up to `piece_bytes` a member in a round.
class Collectives {
 public:
  explicit Collectives(Rounds& rounds) : rounds_(rounds) {}

  /// `piece_bytes` is the same on every member.
  void run(const Operation& call, const Signature& signature, std::size_t piece_bytes);

 private:
  void exchange(const Operation& call, std::size_t piece_bytes);
  void all_reduce_in_slices(const Operation& call, std::size_t piece_bytes);

  Rounds& rounds_;
  Parcels parcels_;
  std::vector<const std::byte*> terms_;
};

}  // namespace lockstep::detail::shm
