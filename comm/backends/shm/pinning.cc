#include "comm/backends/shm/pinning.h"

#include <algorithm>
#include <set>

#include "base/wire.h"

namespace lockstep::detail::shm {
namespace {

struct Plan {
  Patience patience = Patience::none;
  std::vector<int> cores;  ///< Empty if ranks stay where they are.

  static auto fields(auto& self) { return std::tie(self.patience, self.cores); }
};

std::string mask_key(int rank) { return "cores/" + std::to_string(rank); }

Pinning plan_pinning(const BackendSetup& setup, const std::vector<int>& own) {
  std::set<int> everyones(own.begin(), own.end());
  bool all_alike = true;
  for (int rank = 1; rank < setup.world_size; ++rank) {
    const auto theirs = wire::decode<std::vector<int>>(setup.store.get(mask_key(rank)));
    everyones.insert(theirs.begin(), theirs.end());
    all_alike = all_alike && theirs == own;
  }
  const int cores = std::min({static_cast<int>(everyones.size()),
                              core_quota().value_or(setup.world_size), setup.world_size});
  const bool may_pin = setup.options.pin_to_cores && setup.options.device != Device::cuda;
  Pinning pinning;
  if (may_pin && all_alike && cores > 1 && setup.world_size % cores == 0)
    pinning.claim = CoreClaim(own, cores);
  if (cores == setup.world_size) {
    pinning.patience = Patience::spin;
  } else if (cores == std::ssize(everyones) || !pinning.claim.cores().empty()) {
    pinning.patience = Patience::yield;
  }
  return pinning;
}

}  // namespace

Pinning pin_ranks(const BackendSetup& setup) {
  Pinning pinning;
  if (setup.rank == 0) {
    pinning = plan_pinning(setup, allowed_cores());
    setup.store.set("pinning", wire::encode(Plan{pinning.patience, pinning.claim.cores()}));
  } else {
    setup.store.set(mask_key(setup.rank), wire::encode(allowed_cores()));
  }
  const auto plan = wire::decode<Plan>(setup.store.get("pinning", setup.options.timeout));
  pinning.patience = plan.patience;
  if (!plan.cores.empty())
    pinning.pin = std::make_unique<Pin>(plan.cores[setup.rank % plan.cores.size()]);
  return pinning;
}

}  // namespace lockstep::detail::shm
