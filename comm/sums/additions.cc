#include "comm/sums/additions.h"

#include <algorithm>
#include <array>

#include <lockstep/base/detail/kernel.h>
#include <lockstep/base/detail/vectorised.h>

#include "base/gpu/memory.h"
#include "base/sum_tree.h"

namespace lockstep::detail {
namespace {

struct AddTwo {
  float* out;
  const float *a, *b;
  LOCKSTEP_FORMULA void operator()(std::int64_t i) const { out[i] = a[i] + b[i]; }
};

/// Three of the tree's additions in one pass over memory.
struct AddFour {
  float* out;
  const float *a, *b, *c, *d;
  LOCKSTEP_FORMULA void operator()(std::int64_t i) const { out[i] = (a[i] + b[i]) + (c[i] + d[i]); }
};

template <class Addition>
void for_each_element(const Buffer& out, const Addition& addition) {
  if (out.device() == Device::cuda) return gpu::launch(out.elements(), addition);
  run_vectorised([addition, count = out.elements()] {
#pragma GCC ivdep
    for (std::int64_t i = 0; i < count; ++i) addition(i);
  });
}

/// Returns where the value of `node` is. If it has to be computed, it goes to `out` or, without
/// one, takes the place of its first term.
Buffer value_of(const Range& node, std::span<const PartialSum> known, const Buffer* out = nullptr) {
  const auto find = [&](const Range& one) {
    return std::ranges::find(known, one, &PartialSum::node);
  };
  const auto floats = [&](const Range& one) { return value_of(one, known).data<float>(); };
  if (const auto found = find(node); found != known.end()) return found->value;

  const auto [left, right] = halves(node);
  if (find(left) != known.end() || find(right) != known.end()) {
    const Buffer first = value_of(left, known);
    const Buffer sum = out != nullptr ? *out : first;
    for_each_element(sum, AddTwo{sum.data<float>(), first.data<float>(), floats(right)});
    return sum;
  }
  const auto [a, b] = halves(left);
  const auto [c, d] = halves(right);
  const Buffer first = value_of(a, known);
  const Buffer sum = out != nullptr ? *out : first;
  for_each_element(
      sum, AddFour{sum.data<float>(), first.data<float>(), floats(b), floats(c), floats(d)});
  return sum;
}

}  // namespace

std::vector<Range> whole_nodes(const Range& root, const Range& owned) {
  if (root.end <= owned.begin || owned.end <= root.begin) return {};
  if (owned.begin <= root.begin && root.end <= owned.end) return {root};
  const auto [left, right] = halves(root);
  std::vector<Range> nodes = whole_nodes(left, owned);
  for (const Range& node : whole_nodes(right, owned)) nodes.push_back(node);
  return nodes;
}

void add_by_tree(std::span<const PartialSum> known, const PartialSum& wanted) {
  transfer(value_of(wanted.node, known, &wanted.value), wanted.value, gpu::Stream::compute);
}

}  // namespace lockstep::detail
