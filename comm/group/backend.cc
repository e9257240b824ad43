#include "comm/group/backend.h"

#include <filesystem>
#include <map>

#include "base/os/process.h"
#include "base/wire.h"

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

// Memory is handed over on an abstract socket, which no other network namespace can reach. So
// containers count as hosts of their own, even if they have one name.
std::vector<int> BackendSetup::find_hosts() const {
  std::error_code ignored;
  std::string own =
      host_name() + std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
  if (const auto letters = variable("LOCKSTEP_PRETEND_HOSTS"))
    own += (*letters)[rank % letters->size()];
  const auto key = [](int of_rank) { return "host/" + std::to_string(of_rank); };
  if (rank != 0) {
    store.set(key(rank), own);
    return wire::decode<std::vector<int>>(store.get("hosts"));
  }
  std::map<std::string, int> numbers{{own, 0}};
  std::vector<int> hosts(world_size);
  for (int other = 1; other < world_size; ++other)
    hosts[other] = numbers.try_emplace(store.get(key(other)), numbers.size()).first->second;
  store.set("hosts", wire::encode(hosts));
  return hosts;
}

}  // namespace lockstep::detail
