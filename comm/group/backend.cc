#include "comm/group/backend.h"

#include <filesystem>
#include <map>

#include "base/os/process.h"
#include "base/wire.h"

namespace lockstep::detail {

// By way of rank 0, so that the requests number about 3n and not n squared.
std::vector<std::string> gather_in_store(const Store& store, int rank, int world_size,
                                         const std::string& own) {
  if (rank != 0) {
    store.set(std::to_string(rank), own);
    return wire::decode<std::vector<std::string>>(store.get("all"));
  }
  std::vector<std::string> all{own};
  for (int other = 1; other < world_size; ++other) all.push_back(store.get(std::to_string(other)));
  store.set("all", wire::encode(all));
  return all;
}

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
std::string identify_host(int rank) {
  std::error_code ignored;
  std::string own =
      host_name() + std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
  if (const auto letters = variable("LOCKSTEP_PRETEND_HOSTS"))
    own += (*letters)[rank % letters->size()];
  return own;
}

std::vector<int> BackendSetup::find_hosts() const {
  const std::string own = identify_host(rank);
  std::map<std::string, int> numbers;
  std::vector<int> hosts;
  for (const std::string& host : gather_in_store(store.prefix("hosts"), rank, world_size, own))
    hosts.push_back(numbers.try_emplace(host, numbers.size()).first->second);
  return hosts;
}

}  // namespace lockstep::detail
