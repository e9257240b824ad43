#include "trainers/sync/sum_tree.h"

#include <algorithm>

#include <lockstep/tensor/ops.h>

namespace lockstep::detail {

std::pair<Range, Range> halves(const Range& node) {
  const std::int64_t middle = node.begin + ((node.size() + 1) / 2);
  return {{node.begin, middle}, {middle, node.end}};
}

Range micro_batches_of(int micro_batches, int size, int member) {
  const int busy = std::min(size, micro_batches);
  return member < busy ? share_of(micro_batches, busy, member) : Range{};
}

std::vector<Range> whole_nodes(const Range& root, const Range& owned) {
  if (root.end <= owned.begin || owned.end <= root.begin) return {};
  if (owned.begin <= root.begin && root.end <= owned.end) return {root};
  const auto [left, right] = halves(root);
  std::vector<Range> nodes = whole_nodes(left, owned);
  for (const Range& node : whole_nodes(right, owned)) nodes.push_back(node);
  return nodes;
}

void NodeSummer::sum(const Range& node, const GradientSync::Compute& compute, const View& out,
                     std::size_t depth) {
  if (node.size() == 1) {
    compute(static_cast<int>(node.begin), out);
    return;
  }
  if (right_halves_.size() == depth) right_halves_.push_back(Tensor::empty({length_}));
  const View right_sum = right_halves_[depth];
  const auto [left, right] = halves(node);
  sum(left, compute, out, depth);
  sum(right, compute, right_sum, depth + 1);
  out += right_sum;
}

}  // namespace lockstep::detail
