#pragma once

#include <vector>

#include "comm/group/parcels.h"
#include "comm/shm/rounds.h"

namespace lockstep::detail::shm {

/// Moves the data of a collective through the outboxes, up to `piece_bytes` a member in a round.
class Collectives {
 public:
  Collectives(Rounds& rounds, std::size_t piece_bytes)
      : rounds_(rounds), piece_bytes_(piece_bytes) {}

  void run(const Operation& call, const Signature& signature);

 private:
  void exchange(const Operation& call);
  void all_reduce_in_slices(const Operation& call);

  Rounds& rounds_;
  std::size_t piece_bytes_;
  Parcels parcels_;
  std::vector<const std::byte*> terms_;
};

}  // namespace lockstep::detail::shm
