// The shape of the tree by which micro-batches are added, whether ranks do that or a kernel.
#pragma once

#include <utility>

#include <lockstep/base/range.h>

namespace lockstep::detail {

/// The two children of a node with more than one micro-batch. The left is never the smaller.
inline std::pair<Range, Range> halves(const Range& node) {
  const std::int64_t middle = node.begin + ((node.size() + 1) / 2);
  return {{node.begin, middle}, {middle, node.end}};
}

}  // namespace lockstep::detail
