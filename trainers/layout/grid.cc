#include "trainers/layout/grid.h"

#include <fmt/ranges.h>

#include <lockstep/comm/carryover.h>
#include <lockstep/comm/host_group.h>
#include <lockstep/comm/job.h>

#include "base/errors.h"

namespace lockstep {
namespace detail {
namespace {

/// The layout that divides the model the most, within those limits.
std::pair<int, int> largest_layout(int ranks, int most_tensor, int most_stages) {
  std::pair best{1, 1};
  for (int tensor = 1; tensor <= std::min(most_tensor, ranks); ++tensor) {
    for (int stages = 1; stages <= std::min(most_stages, ranks); ++stages) {
      if (ranks % (tensor * stages) == 0 && tensor * stages > best.first * best.second)
        best = {tensor, stages};
    }
  }
  return best;
}

void check_layout(int ranks, const nn::Model& model, const ConstView& sample,
                  const TrainerOptions& options) {
  const int tensor = options.tensor_parallel;
  const int stages = options.pipeline_parallel;
  const int blocks = stages > 1 ? most_stages(outline_of(model, sample, true)) : 1;
  std::string problem;
  if (tensor > model.slices()) {
    problem = fmt::format(
        "{} tensor-parallel ranks need as many slices, but the model has {}. Give its Linears more "
        "nn::Slices, or use",
        tensor, model.slices());
  } else if (stages > blocks) {
    problem = fmt::format(
        "the model cannot be cut into {} stages, but only into {}: each must begin at a block with "
        "weights whose input is all that the later blocks need. Use",
        stages, blocks);
  } else if (const std::int64_t each = std::int64_t{tensor} * stages; ranks % each != 0) {
    problem =
        fmt::format("each replica takes {} ranks, but there {} {}. Start a multiple of {}, or use",
                    each, ranks == 1 ? "is" : "are", ranks, each);
  } else {
    return;
  }
  const auto works =
      largest_layout(ranks, std::min(tensor, model.slices()), std::min(stages, blocks));
  if (works == std::pair(1, 1))
    bad_input("{} TrainerOptions::sync = fully-sharded instead", problem);
  bad_input(
      "{} TrainerOptions::tensor_parallel = {} with TrainerOptions::pipeline_parallel = {} on "
      "these {} ranks",
      problem, works.first, works.second, ranks);
}

/// This rank's tensor-parallel group, its replicas and its pipeline. Tensor-parallel ranks exchange
/// the most data, so they are neighbours on a host. Stages exchange the least.
std::array<Group, 3> axes_of(const Group& group, int tensor, int stages) {
  std::vector<int> order;
  const HostGroup hosts(group);
  for (const std::vector<int>& host : hosts.hosts())
    order.insert(order.end(), host.begin(), host.end());
  const auto own = static_cast<int>(std::ranges::find(order, group.rank()) - order.begin());
  const auto along = [&](int stride, int count) {
    std::vector<int> members(count);
    for (int i = 0; i < count; ++i)
      members[i] = order[own + ((i - (own / stride % count)) * stride)];
    return group.subgroup(members);
  };
  const int replicas = group.size() / (tensor * stages);
  return {along(1, tensor), along(tensor, replicas), along(tensor * replicas, stages)};
}

/// A collective. Otherwise the members would silently mix their inputs.
void check_same_input(const Group& group, const ConstView& input) {
  if (group.size() == 1) return;
  const std::string own = fingerprint(to_string(input.shape()) + fingerprint(clone(input)));
  std::string all(own.size() * group.size(), ' ');
  group.all_gather(own, all);
  if (all.substr(own.size()) == all.substr(0, all.size() - own.size())) return;
  throw_error(ErrorKind::mismatch,
              "ranks gave different inputs to a model that is divided among them. All ranks of a "
              "replica must give forward() the same one");
}

}  // namespace

std::optional<Group> for_overlapping(const Group& group, Device device) {
  if (group.size() == 1 || (device == Device::cpu && HostGroup(group).hosts().size() == 1))
    return std::nullopt;
  return with_settings(group, [](CallSettings& settings) { settings.overlaps = true; });
}

Grid::Grid(const Group& group, const std::array<Group, 3>& axes, const nn::Model& model,
           const ConstView& sample)
    : group_(group),
      tensor_(axes[0]),
      replicas_(axes[1]),
      weights_(Weights::of(model)),
      stage_(axes[2], model, sample),
      mosaic_(group, model.length()) {}

Grid* Grid::arrange(const Group& group, nn::Model& model, const Dataset& data,
                    const TrainerOptions& options) {
  const bool has_shards = options.sync == fully_sharded;
  if (model.is_divided()) of(model)->check_is_among(group, "train");
  if (!divides_model(options)) {
    model.make_whole();
    return nullptr;
  }
  const Tensor sample = Tensor::zeros(data.input_shape().with_leading(1), data.input_dtype());
  check_layout(group.size(), model, sample, options);
  std::unique_ptr<Grid> grid(new Grid(
      group, axes_of(group, options.tensor_parallel, options.pipeline_parallel), model, sample));

  Arrangement own{.slices = slice_group_of(grid->tensor_)};
  for (const nn::Parameter* parameter : model.parameters()) {
    ParameterMemory& memory = own.parameters.emplace_back();
    if (grid->stage_.owner_of(*parameter) != grid->stage_.pipeline().rank()) continue;
    memory.offset = own.places.length();
    own.places.add(own.slices.patch_in(parameter->shape(), Weights::slicing_of(*parameter),
                                       Weights::offset_of(*parameter)));
  }
  if (has_shards) {
    const std::optional<Group> overlapping = for_overlapping(grid->replicas_, model.device());
    grid->stage_.inner =
        &grid->shards_.emplace(overlapping.value_or(grid->replicas_), model, grid->stage_.outline(),
                               overlapping.has_value(), own);
  }
  own.memory = grid->weights_.copy_of(own.places);
  for (const nn::Parameter* parameter : model.parameters()) {
    ParameterMemory& memory = own.parameters[Weights::index_of(*parameter)];
    if (!memory.offset) continue;
    const Shape shape = own.slices.own_shape(parameter->shape(), Weights::slicing_of(*parameter));
    memory.value =
        own.memory.slice(0, *memory.offset, *memory.offset + shape.elements()).reshape(shape);
  }
  grid->stage_.borrow(own);
  grid->mosaic_ = Mosaic(group, model.length(), own.places);
  own.division = std::move(grid);
  Weights::of(model).arrange(std::move(own));
  return of(model);
}

void Grid::check_is_among(const Group& group, std::string_view use) const {
  bool is_same = group.size() == group_.size();
  for (int i = 0; is_same && i < group.size(); ++i)
    is_same = group.world_rank(i) == group_.world_rank(i);
  if (is_same) return;
  bad_argument(
      "only the group that a model is divided among can {} it. Call make_whole() on all its ranks "
      "first",
      use);
}

std::string Grid::describe() const {
  const auto counted = [](int count, std::string_view thing) {
    return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
  };
  std::string text = counted(replicas_.size(), shards_ ? "fully sharded replica" : "replica");
  const int stages = stage_.pipeline().size();
  if (stages > 1) text += " x " + counted(stages, "stage");
  if (tensor_.size() > 1) text += " x " + counted(tensor_.size(), "tensor-parallel rank");
  if (stages == 1) return text;
  return fmt::format("{}; cut before {}", text, fmt::join(stage_.beginnings(), ", "));
}

void Grid::refresh() {
  if (std::exchange(refreshed_, weights_.version) == weights_.version) return;
  if (shards_) shards_->refresh(weights_.arrangement());
  stage_.lend_weights(weights_);
}

ConstView Grid::forward_to_last(const nn::Model& model, const ConstView& input,
                                nn::Context& context, nn::Pass pass) {
  refresh();
  pass.forward_only = true;
  return stage_.forward_alone(model, input, context, pass);
}

ConstView Grid::forward(const nn::Model& model, const ConstView& input, nn::Context& context,
                        const nn::Pass& pass) {
  check_same_input(tensor_, input);
  check_same_input(stage_.pipeline(), input);
  const ConstView own = forward_to_last(model, input, context, pass);
  const Group& pipeline = stage_.pipeline();
  if (pipeline.size() == 1) return own;
  const View output =
      stage_.is_last() ? writable(own) : context.allocate(stage_.output_shape(input.shape()[0]));
  pipeline.broadcast(output, pipeline.size() - 1);
  return output;
}

}  // namespace detail

TrainerOptions fit_layout(const Group& group, TrainerOptions options) {
  const std::int64_t each = std::int64_t{options.tensor_parallel} * options.pipeline_parallel;
  if (Carryover::of(group) == nullptr || restarts_so_far() == 0 || each < 1 ||
      group.size() % each == 0)
    return options;
  std::tie(options.tensor_parallel, options.pipeline_parallel) =
      detail::largest_layout(group.size(), options.tensor_parallel, options.pipeline_parallel);
  // Each rank would now have more of the model than before, so shards make up for that.
  options.sync = detail::fully_sharded;
  return options;
}

}  // namespace lockstep
