// Making a Trainer, planning its steps and passes, and asking what it was made with.
#include <algorithm>
#include <limits>

#include <lockstep/base/detail/call_site.h>

#include "base/errors.h"
#include "base/gpu/runtime.h"
#include "trainers/loop.h"
#include "trainers/settings.h"

namespace lockstep {

using namespace detail;

namespace {

/// Of each parameter's first few weights. Once a model is divided, no two ranks may have the same
/// weight, and it is too late to see that they began with different models.
std::string hash_of_first_weights(const nn::Model& model) {
  if (model.is_divided()) return "";
  Places firsts;
  for (const nn::Parameter* parameter : model.parameters()) {
    firsts.add({.whole = Weights::offset_of(*parameter),
                .length = std::min<std::int64_t>(parameter->shape().elements(), 256)});
  }
  return fingerprint(Weights::of(model).copy_of(firsts));
}

/// A collective, since members that differ in the layout could not even form their groups.
TrainerOptions checked(const Group& group, const nn::Model& model, const Dataset& data,
                       TrainerOptions options) {
  if (!group.is_member()) bad_argument("this rank is not a member of the group that is to train");
  if (model.communicates()) {
    bad_argument(
        "the trainer cannot take a layer that communicates, since ranks run unequal numbers of "
        "micro-batches; give its Linears nn::Slices instead, or write the loop yourself");
  }
  std::vector<std::string> syncs = sync_strategies();
  syncs.emplace_back(fully_sharded);
  check_strategy_name(options.sync, syncs);
  const auto at_least = [](std::string_view name, std::int64_t value, std::int64_t least) {
    if (value < least)
      bad_argument("the trainer needs {} of at least {}, not {}", name, least, value);
  };
  at_least("a data set with a size", data.size(), 1);
  at_least("a batch_size", options.batch_size, 1);
  at_least("epochs", options.epochs, 1);
  at_least("max_steps", options.max_steps.value_or(0), 0);
  at_least("a patience", options.patience.value_or(1), 1);
  at_least("warmup_steps", options.learning_rate.warmup_steps, 0);
  at_least("total_steps", options.total_steps.value_or(1), 1);
  at_least("random_batches_per_epoch", options.random_batches_per_epoch.value_or(1), 1);
  at_least("micro_batches", options.micro_batches.value_or(1), 1);
  at_least("a tensor_parallel", options.tensor_parallel, 1);
  at_least("a pipeline_parallel", options.pipeline_parallel, 1);
  if (options.verify && options.tensor_parallel > 1 && options.sum_order == SumOrder::any &&
      model.device() == Device::cuda)
    bad_input(
        "cuBLAS rounds each slice differently, so with TrainerOptions::tensor_parallel only the "
        "fixed sum order can be verified");
  if (options.patience && options.random_batches_per_epoch)
    bad_argument("a patience needs shuffled epochs, and not random batches");
  if (options.epochs > std::numeric_limits<std::int64_t>::max() / data.size())
    bad_argument("{} epochs are more than can be counted", options.epochs);
  check_agreement(group,
                  {{"sync strategy", options.sync},
                   {"number of tensor-parallel ranks", std::to_string(options.tensor_parallel)},
                   {"number of stages", std::to_string(options.pipeline_parallel)},
                   {"number of weights", std::to_string(model.length())},
                   {"initial weights", divides_model(options) ? hash_of_first_weights(model) : ""}},
                  "Give every rank the same data, model, seed and settings.");
  return fit_layout(group, std::move(options));
}

void warn_of_slow_processors(const Group& group, Device device) {
  const std::vector<int> ranks =
      ranks_where(group, device == Device::cpu && vector_instructions() == "none");
  if (ranks.empty() || group.rank() != 0) return;
  print_warning(fmt::format(
      "{} cannot use AVX2 with fused multiply-add, or NEON. The results are the same, but come "
      "dozens of times more slowly. In a virtual machine, ask for the host's processor type",
      name_ranks(ranks)));
}

/// How much memory a pass of several micro-batches may take.
std::size_t room_for_a_pass(const nn::Model& model, int busy_ranks, bool overlaps) {
  const std::size_t weights = Weights::of(model).arrangement().places.length() * sizeof(float);
  // A longer pass reads the weights and writes their gradient less often, but its values outgrow
  // the CPU's caches. Next to a large model more counts as small, since separate passes need spare
  // gradients to add up. Between hosts it counts more that only the last pass can send early.
  if (model.device() == Device::cpu)
    return std::max<std::size_t>(overlaps ? 96 << 20 : 24 << 20, 2 * weights);

  // A GPU is busy only with long passes. Ranks that share it may all look before any has taken its
  // part. Still to come are the optimiser's state, the rank's gradients, and a master's copy of
  // what others send. Half of the rest is left for evaluation, the kernels' own memory, NCCL and
  // other programs.
  const std::size_t own = gpu_free_bytes() / gpu::sharers();
  const std::size_t to_come = (8 + busy_ranks) * weights;
  return own > to_come ? (own - to_come) / 2 : 0;
}

}  // namespace

Trainer::Trainer(Group group, nn::Model& model, std::reference_wrapper<const nn::Loss> loss,
                 nn::Optimizer& optimizer, std::reference_wrapper<const Dataset> data,
                 TrainerOptions options, Group::Where where) {
  const CallSite site(where);
  options = checked(group, model, data, std::move(options));
  loop_ = std::make_unique<Loop>(std::move(group), model, loss.get(), optimizer, data.get(),
                                 std::move(options));
  if (const std::optional<std::int64_t> steps = loop_->options.total_steps)
    loop_->options.epochs = loop_->sampler.epochs_begun_in(*steps);
  loop_->plan_steps();
  check_members_agree(loop_->group, *this);
  warn_of_slow_processors(loop_->group, model.device());
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::Loop::plan_steps() {
  progress.total_steps = std::min(scheduled_steps(), options.max_steps.value_or(scheduled_steps()));
  if (!stopping) return;
  progress.best_epoch = stopping->best_step / sampler.steps_per_epoch();
  if ((progress.steps - stopping->best_step) / sampler.steps_per_epoch() >= options.patience)
    progress.total_steps = std::min(progress.total_steps, progress.steps);
}

std::unique_ptr<Strategy> Trainer::Loop::make_sync() const {
  if (options.sync == fully_sharded) return nullptr;
  const std::int64_t length = weights.memory().elements();
  // The first bucket and the last travel while nothing is computed, so they should be small. Yet
  // each costs a call, and on a GPU a call costs more. A user's optimiser may count on getting one
  // slice of the model's own weights.
  const bool takes_any_weights = is_exactly<nn::SGD>(optimizer) || is_exactly<nn::AdamW>(optimizer);
  std::optional<std::int64_t> bucket_length;
  if (grid.overlapping() && (options.sync != "sharded" || takes_any_weights)) {
    std::int64_t shortest = model.device() == Device::cpu ? 1 << 14 : 1 << 18;
    // A call also costs more if a host has several members. Master-worker still gets shorter
    // buckets than the others, since without buckets it uses only one direction of a link at a
    // time.
    if (grid.replicas_share_hosts() && model.device() == Device::cpu)
      shortest = options.sync == "master-worker" ? 1 << 16 : 1 << 18;
    bucket_length = std::clamp<std::int64_t>(length / 26, shortest, 25 << 18);
  }
  return make_strategy(grid.overlapping().value_or(grid.replicas()), length,
                       {.strategy = options.sync,
                        .sum_order = options.sum_order,
                        .micro_batches = micro_batches,
                        .extras = 1,
                        .device = model.device(),
                        .bucket_length = bucket_length});
}

void Trainer::Loop::check_model_is_unchanged() const {
  if (model_is_unchanged()) return;
  bad_argument(
      "this Trainer cannot go on, since its model was replaced, or make_whole or another Trainer "
      "has rearranged it");
}

// This choice changes the speed, and no bit.
int Trainer::Loop::choose_pass_length() const {
  if (!model.takes_many_micro_batches() || !loss.takes_many_micro_batches() ||
      !data.takes_many_micro_batches() || options.sum_order == SumOrder::any ||
      options.pipeline_parallel > 1)
    return 1;

  const Tensor sample =
      Tensor::zeros(data.input_shape().with_leading(1), {data.input_dtype(), model.device()});
  nn::Context trial;
  const nn::Pass pass{.training = true, .step = 0, .recompute = options.recompute};
  Weights::forward(model, sample, trial, pass, grid.shards());
  const std::int64_t rows = ((sampler.place_in_epoch(0).size() - 1) / micro_batches) + 1;
  // The loss and the backward pass add about half as much again, or a whole block to recompute.
  const std::size_t of_sample = options.recompute ? 3 * trial.bytes() : trial.bytes() * 3 / 2;
  const std::size_t bytes_each = (rows * ((sample.elements() * sizeof(float)) + of_sample)) +
                                 trial.bytes_for_each_micro_batch();
  const std::size_t room = room_for_a_pass(model, std::min(grid.replicas().size(), micro_batches),
                                           grid.overlapping().has_value());
  auto length = static_cast<int>(
      std::clamp<std::size_t>(room / (bytes_each + 1), 1, nn::Pass::most_micro_batches));
  // The ranks of a divided model make calls during their passes, which must therefore match.
  if (model.is_divided()) group.all_reduce(length, ReduceOp::min);
  return length;
}

std::int64_t Trainer::steps_per_epoch() const { return loop_->sampler.steps_per_epoch(); }
std::int64_t Trainer::scheduled_steps() const { return loop_->scheduled_steps(); }
const TrainerOptions& Trainer::options() const { return loop_->options; }
const nn::Model& Trainer::model() const { return loop_->model; }
const nn::Loss& Trainer::loss() const { return loop_->loss; }
const Dataset& Trainer::data() const { return loop_->data; }
const Progress& Trainer::progress() const { return loop_->progress; }
int Trainer::micro_batches() const { return loop_->micro_batches; }

ConstView Trainer::gradient() const {
  loop_->check_model_is_unchanged();
  return loop_->gradient;
}

const GradientSync& Trainer::sync() const {
  if (!loop_->sync) bad_argument("a fully sharded Trainer has no GradientSync");
  return *loop_->sync;
}

std::string Trainer::layout() const {
  return model().is_divided() ? Grid::of(model())->describe(model()) : "";
}

}  // namespace lockstep
