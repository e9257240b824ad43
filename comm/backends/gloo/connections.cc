#include "comm/backends/gloo/connections.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include <fmt/format.h>

#include "base/wire.h"
#include "comm/net/sockets.h"

namespace lockstep::detail {

void check_connections(const Store& store, int rank, int world_size,
                       const std::vector<int>& descriptors) {
  std::set<ConnectionEnds> unclaimed;
  for (const int descriptor : descriptors) {
    if (const auto ends = ends_of(descriptor)) unclaimed.insert(*ends);
  }
  store.set(std::to_string(rank), wire::encode(std::vector(unclaimed.begin(), unclaimed.end())));

  std::set<std::string> gloos_ports;
  for (int peer = 0; peer < world_size; ++peer) {
    if (peer == rank) continue;
    const auto theirs = wire::decode<std::vector<ConnectionEnds>>(store.get(std::to_string(peer)));
    const auto shared = std::ranges::find_if(theirs, [&](const ConnectionEnds& ends) {
      return unclaimed.contains({.own = ends.other, .other = ends.own});
    });
    if (shared == theirs.end()) {
      throw std::runtime_error(
          fmt::format("its connection for rank {} does not lead straight to that rank. A stranger "
                      "has taken it, or a proxy or NAT is between the two. No data was sent",
                      peer));
    }
    unclaimed.erase({.own = shared->other, .other = shared->own});
    gloos_ports.insert(shared->other);
  }
  // Newer Gloo has one port for all callers. It may have taken a stranger, and set the rank aside.
  for (const ConnectionEnds& ends : unclaimed) {
    if (gloos_ports.contains(ends.own)) {
      throw std::runtime_error(
          fmt::format("a stranger at {} has called Gloo's port. No data was sent", ends.other));
    }
  }
}

}  // namespace lockstep::detail
