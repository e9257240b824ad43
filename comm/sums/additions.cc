// The arithmetic of the sum tree, on either device.
#include <algorithm>
#include <span>

#include <lockstep/base/detail/kernel.h>
#include <lockstep/base/detail/vectorised.h>
#include <lockstep/comm/tree_sum.h>

#include "base/errors.h"
#include "base/gpu/memory.h"
#include "base/sum_tree.h"

namespace lockstep {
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
  if (out.device() == Device::cuda) return detail::gpu::launch(out.elements(), addition);
  detail::run_vectorised([addition, count = out.elements()] {
#ifndef __clang__
#pragma GCC ivdep
#endif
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
  if (node.size() < 2) detail::bad_argument("no known sum covers term {} of the tree", node.begin);

  const auto [left, right] = detail::halves(node);
  if (find(left) != known.end() || find(right) != known.end()) {
    const Buffer first = value_of(left, known);
    const Buffer sum = out != nullptr ? *out : first;
    for_each_element(sum, AddTwo{sum.data<float>(), first.data<float>(), floats(right)});
    return sum;
  }
  const auto [a, b] = detail::halves(left);
  const auto [c, d] = detail::halves(right);
  const Buffer first = value_of(a, known);
  const Buffer sum = out != nullptr ? *out : first;
  for_each_element(
      sum, AddFour{sum.data<float>(), first.data<float>(), floats(b), floats(c), floats(d)});
  return sum;
}

}  // namespace

void TreeSum::Additions::run() const {
  for (const auto& [node, value] : wanted)
    detail::transfer(value_of(node, known, &value), value, detail::gpu::Stream::compute);
}

}  // namespace lockstep
