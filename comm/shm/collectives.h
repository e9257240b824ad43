#pragma once

#include "comm/group/parcels.h"
#include "comm/shm/rounds.h"

namespace lockstep::detail::shm {

/// Moves the data of a collective through the trays.
class Collectives {
 public:
  Collectives(const Region& region, Waiter& waiter, int rank) : rounds_(region, waiter, rank) {}

  void run(const Operation& call, const Signature& signature);

 private:
  void exchange(const Operation& call);
  void run_in_slices(const Operation& call);

  Rounds rounds_;
  Parcels parcels_;
};

}  // namespace lockstep::detail::shm
