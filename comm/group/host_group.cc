#include <sys/stat.h>

#include <algorithm>

#include <xxhash.h>

#include <lockstep/comm/host_group.h>

#include "base/os/console.h"
#include "base/os/local_socket.h"
#include "base/os/process.h"
#include "comm/group/backend.h"
#include "comm/group/hosts.h"

namespace lockstep {

HostGroup::HostGroup(const Group& group, std::string_view key, Group::Where where) : group_(group) {
  using namespace detail;
  const std::string own = identify_host(group.world_rank(group.rank())) + '\0' + std::string(key);
  std::vector<std::int64_t> keys(group.size());
  group.all_gather(static_cast<std::int64_t>(XXH3_64bits(own.data(), own.size())), keys, where);
  hosts_ = members_by_host(group.size(), 0, [&](int member) { return keys[member]; });
  own_host_ = host_with(group.rank(), hosts_);
}

SharedBuffer HostGroup::share(std::size_t bytes, const std::function<void(const Append&)>& fill,
                              Group::Where where) const {
  using namespace detail;
  const auto make = [&] {
    Descriptor file = make_shared_memory(std::max<std::size_t>(bytes, 1));
    const auto append = [&](std::string_view piece) {
      if (!write_fully(file.get(), piece)) throw_system_error(errno);
    };
    if (fill) fill(append);
    return file;
  };
  const std::string token = random_token();
  std::vector<std::string> tokens(group_.size(), token);
  group_.all_gather(token, tokens, where);
  SharedBuffer shared;
  try {
    const Descriptor file = hand_over("lockstep-" + tokens[members().front()], leads(), make,
                                      [&] { group_.barrier(where); });
    struct stat status{};
    check_system(fstat(file.get(), &status));
    shared.bytes = status.st_size;
    shared.memory = map_shared_memory(file, shared.bytes, /*is_writable=*/!fill);
  } catch (const std::system_error& error) {
    shared.obstacle = error.code().message();
  }
  int refusals = shared.memory ? 0 : 1;
  group_.all_reduce(refusals, ReduceOp::sum, where);
  return refusals == 0 ? shared : SharedBuffer{.obstacle = shared.obstacle};
}

}  // namespace lockstep
