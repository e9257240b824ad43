#include "comm/shm/seating.h"

#include <algorithm>
#include <set>

#include "comm/net/wire.h"

namespace lockstep::detail::shm {
namespace {

struct Plan {
  Patience patience = Patience::none;
  std::vector<int> cores;  ///< Empty if ranks stay where they are.

  static auto fields(auto& self) { return std::tie(self.patience, self.cores); }
};

std::string mask_key(int rank) { return "cores/" + std::to_string(rank); }

Seating plan_seats(const BackendSetup& setup, const std::vector<int>& own) {
  std::set<int> everyones(own.begin(), own.end());
  bool all_alike = true;
  for (int rank = 1; rank < setup.world_size; ++rank) {
    const auto theirs = wire::decode<std::vector<int>>(setup.store.get(mask_key(rank)));
    everyones.insert(theirs.begin(), theirs.end());
    all_alike = all_alike && theirs == own;
  }
  const int cores = std::min({static_cast<int>(everyones.size()),
                              core_quota().value_or(setup.world_size), setup.world_size});
  Seating seating;
  if (setup.may_pin && all_alike && cores > 1 && setup.world_size % cores == 0)
    seating.claim = CoreClaim(own, cores);
  if (cores == setup.world_size) {
    seating.patience = Patience::spin;
  } else if (cores == std::ssize(everyones) || !seating.claim.cores().empty()) {
    seating.patience = Patience::yield;
  }
  return seating;
}

}  // namespace

Seating take_seats(const BackendSetup& setup) {
  Seating seating;
  if (setup.rank == 0) {
    seating = plan_seats(setup, allowed_cores());
    setup.store.set("seats", wire::encode(Plan{seating.patience, seating.claim.cores()}));
  } else {
    setup.store.set(mask_key(setup.rank), wire::encode(allowed_cores()));
  }
  const auto plan = wire::decode<Plan>(setup.store.get("seats", setup.timeout));
  seating.patience = plan.patience;
  if (!plan.cores.empty())
    seating.pin = std::make_unique<Pin>(plan.cores[setup.rank % plan.cores.size()]);
  return seating;
}

}  // namespace lockstep::detail::shm
