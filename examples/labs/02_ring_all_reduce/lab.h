#pragma once

#include <span>
#include <vector>

#include <lockstep/comm/comm.h>

namespace lab {

/// Every rank calls this, with an `x` of the same length. Afterwards, element i of each rank's `x`
/// is the sum of element i over all ranks.
void ring_all_reduce(const lockstep::Group& world, std::span<float> x);

}  // namespace lab
