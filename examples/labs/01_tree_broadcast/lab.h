#pragma once

#include <span>

#include <lockstep/comm/comm.h>

namespace lab {

/// Every rank calls this. Afterwards, each rank's `x` holds what the root's `x` held.
/// A span refers to an array that it does not own. Like a vector, it has `size()` and `[]`.
void tree_broadcast(const lockstep::Group& world, std::span<float> x, int root);

}  // namespace lab
