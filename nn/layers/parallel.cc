#include <lockstep/nn/parallel.h>

#include "nn/common.h"

namespace lockstep::nn {
namespace {

Range own_share(const Group& group, std::int64_t width, std::string_view layer) {
  if (!group.is_member())
    detail::bad_argument("{} needs a group that this rank is a member of", layer);
  if (width < group.size()) {
    detail::bad_argument("{} cannot divide a width of {} among {} members", layer, width,
                         group.size());
  }
  return share_of(width, group.size(), group.rank());
}

/// A block of what a whole Linear of `inputs` starts with. A random number depends on its position
/// alone, so no member ever needs the whole.
Initializer part_of_linear(std::int64_t inputs, std::int64_t row_length, std::int64_t first) {
  return [=, bound = fan_in_bound(inputs)](const View& block, const RandomStream& random) {
    for (std::int64_t row = 0; row < block.shape()[0]; ++row)
      random.uniform(block.select(0, row), first + (row * row_length));
    block *= 2 * bound;
    block -= bound;
  };
}

/// The Linear that holds those rows and columns of a whole one's weight.
Linear linear_block(std::int64_t inputs, const Range& rows, const Range& columns) {
  const std::int64_t first = (rows.begin * inputs) + columns.begin;
  LinearOptions options;
  options.initial_weight = part_of_linear(inputs, inputs, first);
  options.initial_bias = part_of_linear(inputs, 1, rows.begin);
  return {columns.size(), rows.size(), options};
}

template <bool Writable>
BasicView<Writable> block_of(const BasicView<Writable>& joined, int axis, const Group& group,
                             int member) {
  const Range block = share_of(joined.shape()[axis], group.size(), member);
  return joined.slice(axis, block.begin, block.end);
}

}  // namespace

LastingView AllGather::forward(const ConstView& input, Context& context) const {
  const Shape shape = input.shape().with(axis_, input.shape()[axis_] * group_.size());
  const View stacked = context.allocate(input.shape().with_leading(group_.size()));
  group_.all_gather(input, stacked);
  if (shape.resolve(axis_) == 0) return stacked.reshape(shape);
  const View joined = context.allocate(shape);
  for (int member = 0; member < group_.size(); ++member)
    copy(stacked.select(0, member), block_of(joined, axis_, group_, member));
  return joined;
}

LastingView AllGather::backward(const ConstView& output_gradient, Context& context) const {
  const Shape& joined = output_gradient.shape();
  const Shape own = joined.with(axis_, joined[axis_] / group_.size());
  const View stacked = context.allocate(own.with_leading(group_.size()));
  for (int member = 0; member < group_.size(); ++member)
    copy(block_of(output_gradient, axis_, group_, member), stacked.select(0, member));
  const View input_gradient = context.allocate(own);
  group_.reduce_scatter(stacked, input_gradient);
  return input_gradient;
}

ColumnParallelLinear::ColumnParallelLinear(const Group& group, std::int64_t inputs,
                                           std::int64_t outputs)
    : Linear(linear_block(inputs, own_share(group, outputs, "ColumnParallelLinear"), {0, inputs})),
      group_(group) {}

LastingView ColumnParallelLinear::backward(const ConstView& output_gradient,
                                           Context& context) const {
  const ConstView own_part = Linear::backward(output_gradient, context);
  const View input_gradient = copy(own_part, context.allocate(own_part.shape()));
  group_.all_reduce(input_gradient);
  return input_gradient;
}

RowParallelLinear::RowParallelLinear(const Group& group, std::int64_t inputs, std::int64_t outputs)
    : Linear(linear_block(inputs, {0, outputs}, own_share(group, inputs, "RowParallelLinear"))),
      group_(group) {}

LastingView RowParallelLinear::forward(const ConstView& input, Context& context) const {
  const View output = multiply(input, nullptr, context);
  group_.all_reduce(output);
  output += bias_->value();  // After the sum, so that it counts once.
  return output;
}

}  // namespace lockstep::nn
