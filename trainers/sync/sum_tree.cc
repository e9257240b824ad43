#include "trainers/sync/sum_tree.h"

#include <algorithm>
#include <array>

#include <lockstep/tensor/ops.h>

namespace lockstep::detail {
namespace {

struct SumOfFour {
  LOCKSTEP_FORMULA float operator()(float a, float b, float c, float d) const {
    return (a + b) + (c + d);
  }
};

}  // namespace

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
  if (node.size() == 4) {
    // The same three additions as below, in one pass over memory instead of three.
    const std::array terms{out, spare(depth), spare(depth + 1), spare(depth + 2)};
    for (int i = 0; i < 4; ++i) compute(static_cast<int>(node.begin) + i, terms.at(i));
    map(SumOfFour{}, out, terms[0], terms[1], terms[2], terms[3]);
    return;
  }
  const auto [left, right] = halves(node);
  sum(left, compute, out, depth);
  sum(right, compute, spare(depth), depth + 1);
  out += spare(depth);
}

View NodeSummer::spare(std::size_t index) {
  while (spares_.size() <= index) spares_.push_back(Tensor::empty({length_}, device_));
  return spares_[index];
}

}  // namespace lockstep::detail
