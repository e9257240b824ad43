// The shape of the tree by which micro-batches are added, whether ranks do that or a kernel.
#pragma once

#include <utility>
#include <vector>

#include <lockstep/base/range.h>

namespace lockstep::detail {

/// The two children of a node with more than one micro-batch. The left is never the smaller.
inline std::pair<Range, Range> halves(const Range& node) {
  const std::int64_t middle = node.begin + ((node.size() + 1) / 2);
  return {{node.begin, middle}, {middle, node.end}};
}

/// The largest nodes under `root` that lie within `owned`, from left to right.
inline std::vector<Range> whole_nodes(const Range& root, const Range& owned) {
  if (root.end <= owned.begin || owned.end <= root.begin) return {};
  if (owned.begin <= root.begin && root.end <= owned.end) return {root};
  const auto [left, right] = halves(root);
  std::vector<Range> nodes = whole_nodes(left, owned);
  for (const Range& node : whole_nodes(right, owned)) nodes.push_back(node);
  return nodes;
}

}  // namespace lockstep::detail
