// Ranks wait only on the store, so a failure of the job ends every step.
#include "comm/shm/sharing.h"

#include <system_error>

#include <fmt/format.h>

#include "comm/launch/placement.h"
#include "comm/launch/settings.h"
#include "comm/net/sockets.h"

namespace lockstep::detail::shm {
namespace {

/// Every rank calls this. Returns whether `step` worked on all of them.
template <class Step>
bool all_manage(const BackendSetup& setup, const std::string& what, Step step) {
  bool failed = false;
  try {
    step();
  } catch (const std::system_error& error) {
    failed = true;
    setup.store.compare_and_set(
        "problem", "",
        fmt::format("rank {} on {} could not {}: {}", setup.rank, host_name(), what, error.what()));
  }
  return setup.count_ranks(what, failed) == 0;
}

}  // namespace

std::unique_ptr<Region> share_region(const BackendSetup& setup, std::string& problem) {
  if (setup.world_size > most_local_ranks) {
    problem = fmt::format("it takes at most {} ranks", most_local_ranks);
    return nullptr;
  }
  const bool gives = setup.rank == 0;
  const std::string name = setup.store.compare_and_set("socket", "", "lockstep-" + random_token());
  Descriptor memory;
  Descriptor socket;
  std::unique_ptr<Region> region;
  const auto make = [&] {
    if (!gives) return;
    memory = Region::create(setup.world_size);
    socket = listen_local(name);
  };
  const auto call = [&] {
    if (!gives) socket = connect_local(name);
  };
  const auto answer = [&] {
    if (!gives) return;
    while (const Descriptor caller = accept_connection(socket)) {
      if (peer_may_be_trusted(caller)) send_descriptor(caller, memory);
    }
  };
  const auto map = [&] {
    if (!gives) memory = receive_descriptor(socket);
    region = std::make_unique<Region>(memory, setup.world_size);
  };
  if (all_manage(setup, "make the memory", make) &&
      all_manage(setup, "reach rank 0's local socket", call) &&
      all_manage(setup, "hand out the memory", answer) &&
      all_manage(setup, "map the memory", map)) {
    return region;
  }
  problem = setup.store.get("problem");
  return nullptr;
}

}  // namespace lockstep::detail::shm
