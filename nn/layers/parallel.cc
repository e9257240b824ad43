#include <map>

#include <lockstep/comm/tree_sum.h>
#include <lockstep/nn/parallel.h>

#include "nn/common.h"
#include "nn/weights/slices.h"

namespace lockstep::nn {
namespace {

/// Adds up the terms of the members' slices by the sum tree, and gives every member the total.
class SliceSums {
 public:
  explicit SliceSums(Group group) : group_(std::move(group)) {}

  ConstView add_up(int slices, const Shape& shape, Device device,
                   const detail::SliceGroup::Compute& compute) {
    const Plan& plan = plan_for(slices, shape.elements(), device);
    for (const auto& [node, value] : plan.tree.own_sums())
      compute(node, View::of(value).reshape(shape));
    plan.parts.exchange();
    plan.parts.add_up();
    plan.tree.group().all_gatherv(plan.totals.part(group_.rank(), group_.size()), plan.totals);
    return ConstView::of(plan.tree.total()).reshape(shape);
  }

 private:
  struct Plan {
    Plan(const Group& group, int slices, const std::vector<Range>& ranges, Device device)
        : tree(group, slices, ranges.back().end, device, "sum of slices"),
          parts(tree.plan_slices(ranges)) {
      std::vector<Buffer> list;
      list.reserve(ranges.size());
      for (const Range& range : ranges) list.push_back(tree.total().slice(range.begin, range.end));
      totals = list;
    }

    TreeSum tree;
    TreeSum::Slices parts;
    Parts totals;
  };

  const Plan& plan_for(int slices, std::int64_t length, Device device) {
    const std::tuple key(slices, length, device);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() >= 16) plans_.clear();  // Generating text may ask for ever new lengths.
    std::vector<Range> ranges(group_.size());
    for (int i = 0; i < group_.size(); ++i) ranges[i] = share_of(length, group_.size(), i);
    return plans_.try_emplace(key, group_, slices, ranges, device).first->second;
  }

  Group group_;
  std::map<std::tuple<int, std::int64_t, Device>, Plan> plans_;
};

/// Each member has one slice, and an all-reduce adds their terms in the backend's own order.
std::shared_ptr<const detail::SliceGroup> one_slice_each(const Group& group) {
  const auto add_up = [group, room = std::make_shared<Tensor>()](
                          int /*slices*/, const Shape& shape, Device device,
                          const detail::SliceGroup::Compute& compute) -> ConstView {
    if (room->shape() != shape) *room = Tensor::empty(shape, device);
    compute({group.rank(), group.rank() + 1}, *room);
    group.all_reduce(*room);
    return *room;
  };
  return std::make_shared<detail::SliceGroup>(group.rank(), group.size(), add_up);
}

/// The options with one slice for each member on that `side`.
LinearOptions divided(LinearOptions options, Slices LinearOptions::* side, const Group& group,
                      std::int64_t width, std::string_view layer) {
  if (!group.is_member())
    detail::bad_argument("{} needs a group that this rank is a member of", layer);
  if (width < group.size()) {
    detail::bad_argument("{} cannot divide a width of {} among {} members", layer, width,
                         group.size());
  }
  (options.*side).count = group.size();
  return options;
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
                                           std::int64_t outputs, const LinearOptions& options)
    : Linear(
          inputs, outputs,
          divided(options, &LinearOptions::output_slices, group, outputs, "ColumnParallelLinear"),
          one_slice_each(group)) {}

RowParallelLinear::RowParallelLinear(const Group& group, std::int64_t inputs, std::int64_t outputs,
                                     const LinearOptions& options)
    : Linear(inputs, outputs,
             divided(options, &LinearOptions::input_slices, group, inputs, "RowParallelLinear"),
             one_slice_each(group)) {}

}  // namespace lockstep::nn

lockstep::detail::SliceGroup lockstep::detail::slice_group_of(const Group& group) {
  return {group.rank(), group.size(),
          std::bind_front(&nn::SliceSums::add_up, std::make_shared<nn::SliceSums>(group))};
}
