// The fixed order in which micro-batch gradients are added.
//
// A node of the tree is a range of micro-batches, and its value is the sum of its two halves. With
// 8 micro-batches and 3 ranks:
//
//     ((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7))
//      '-----'   '------------'   '-----------'
//      rank 0        rank 1           rank 2
//
// A rank adds up the nodes that it owns whole, and sends only those: rank 1 sends (2 + 3) and 4.
// Who owns what changes where an addition is done, but never which additions are done.
#pragma once

#include <lockstep/tensor/tensor.h>
#include <lockstep/trainers/gradient_sync.h>

#include "base/sum_tree.h"

namespace lockstep::detail {

/// The micro-batches of `member`, in a group of `size`.
Range micro_batches_of(int micro_batches, int size, int member);

/// The largest nodes under `root` that lie within `owned`, from left to right.
std::vector<Range> whole_nodes(const Range& root, const Range& owned);

/// out = a, or a + b, or (a + b) + (c + d), which is three of the tree's additions in one pass over
/// memory. `out` may be a term.
struct Addition {
  View out;
  std::vector<View> terms;

  void run(const Range& elements) const;
  void run() const { run({0, out.elements()}); }
};

/// A node whose value will be known.
struct Term {
  Range node;
  View value;
};

/// What puts the value of `root` into `out`, from `terms` that cover it. It overwrites them.
std::vector<Addition> plan_additions(const Range& root, const std::vector<Term>& terms,
                                     const View& out);

}  // namespace lockstep::detail
