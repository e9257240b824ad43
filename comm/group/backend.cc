#include "comm/group/backend.h"

#include "base/os/process.h"

namespace lockstep::detail {

// One counter holds both numbers, so that the last rank to add sees the whole answer.
int BackendSetup::count_ranks(const std::string& question, bool yes) const {
  constexpr std::int64_t one_yes = std::int64_t{1} << 32;
  const std::int64_t total = store.add("asked/" + question, yes ? one_yes + 1 : 1);
  if (total % one_yes == world_size)
    store.set("answer/" + question, std::to_string(total / one_yes));
  return std::stoi(store.get("answer/" + question));
}

// By where they are plugged in, since a scheduler may show each rank another GPU as its number 0.
int BackendSetup::count_gpus() const {
  const bool is_first_on_its_gpu =
      !gpu::why_absent() && store.add("gpu/" + host_name() + "/" + gpu::bus_id(), 1) == 1;
  return count_ranks("gpus", is_first_on_its_gpu);
}

}  // namespace lockstep::detail
