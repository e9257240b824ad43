// The arithmetic of the sum tree, on either device.
#pragma once

#include <span>

#include <lockstep/comm/tree_sum.h>

namespace lockstep::detail {

/// The largest nodes under `root` that lie within `owned`, from left to right.
std::vector<Range> whole_nodes(const Range& root, const Range& owned);

/// Computes the value of `wanted` from `known` nodes that cover it, and overwrites those.
void add_by_tree(std::span<const PartialSum> known, const PartialSum& wanted);

}  // namespace lockstep::detail
