// Layers that communicate. Their forward and backward passes are collectives of their group, so
// every member makes each of them, in the same order. The Trainer refuses them.
#pragma once

#include <cstdint>

#include <lockstep/comm/group.h>
#include <lockstep/nn/layers.h>

namespace lockstep::nn {

/// Joins the members' inputs, which have one shape, along `axis`, in the order of their ranks.
///
/// Every member's loss may depend on every input, so the backward pass is a summing
/// reduce-scatter, and gives the gradient of the sum of all members' losses. For their mean, or if
/// they all compute the same loss, divide each by the group's size.
class AllGather : public Layer {
 public:
  explicit AllGather(Group group, int axis = 0) : group_(std::move(group)), axis_(axis) {}
  LastingView forward(const ConstView& input, Context& context) const override;
  LastingView backward(const ConstView& output_gradient, Context& context) const override;
  bool communicates() const override { return true; }

 private:
  Group group_;
  int axis_;
};

/// A Linear whose outputs are divided among the members, with one slice for each. All give it the
/// same input, and each gets its own columns of the output. The backward pass adds up the members'
/// gradients of the input. Its parameters are those rows of what a whole Linear starts with.
///
/// This and the next are for a loop of your own. For the Trainer, give a Linear `Slices` instead.
class ColumnParallelLinear : public Linear {
 public:
  /// Throws Error if there are fewer outputs than members. The slices' `count` is ignored.
  ColumnParallelLinear(const Group& group, std::int64_t inputs, std::int64_t outputs,
                       const LinearOptions& options = {});
  bool communicates() const override { return true; }
};

/// A Linear whose inputs are divided among the members, as a ColumnParallelLinear leaves them. The
/// forward pass adds up the partial products, so all get the whole output, and all must give the
/// backward pass the same gradient. Its weight is those columns of what a whole Linear starts with,
/// and every member has the whole bias.
class RowParallelLinear : public Linear {
 public:
  /// Throws Error if there are fewer inputs than members. The slices' `count` is ignored.
  RowParallelLinear(const Group& group, std::int64_t inputs, std::int64_t outputs,
                    const LinearOptions& options = {});
  bool communicates() const override { return true; }
};

}  // namespace lockstep::nn
