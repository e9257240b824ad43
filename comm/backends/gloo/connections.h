// Gloo takes whoever calls first for a rank, so Lockstep checks its connections before using them.
//
// A TCP connection is known by the addresses and ports of its two ends. Each rank puts those of its
// own connections in the store, which only the job's ranks can write. A connection is good if
// another rank holds its other end. A password sent over the connection would show less, because a
// stranger between two ranks could pass it on.
#pragma once

#include <vector>

#include <lockstep/comm/store.h>

namespace lockstep::detail {

/// Every rank calls this, with a store whose keys are for this alone. `descriptors` must include
/// Gloo's sockets. Throws std::runtime_error unless they lead straight to the other ranks.
void check_connections(const Store& store, int rank, int world_size,
                       const std::vector<int>& descriptors);

}  // namespace lockstep::detail
