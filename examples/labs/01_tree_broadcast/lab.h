#pragma once

#include <span>

#include <lockstep/comm/comm.h>

namespace lab {

/// Every rank calls this. Afterwards, each rank's `x` holds what the root's `x` held.
void tree_broadcast(const lockstep::Group& world, std::span<float> x, int root);

}  // namespace lab
