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

TrainerOptions checked(TrainerOptions options, const Dataset& data) {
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
  if (options.patience && options.random_batches_per_epoch)
    bad_argument("a patience needs shuffled epochs, and not random batches");
  if (options.epochs > std::numeric_limits<std::int64_t>::max() / data.size())
    bad_argument("{} epochs are more than can be counted", options.epochs);
  return options;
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
std::size_t room_for_a_pass(const nn::Model& model, int busy_ranks) {
  const std::size_t weights = model.weights().elements() * sizeof(float);
  // A longer pass reads the weights and writes their gradient less often, but its values outgrow
  // the CPU's caches. Next to a large model more counts as small, since separate passes need spare
  // gradients to add up.
  if (model.device() == Device::cpu) return std::max<std::size_t>(24 << 20, 2 * weights);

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
                 TrainerOptions options, Group::Where where)
    : loop_(new Loop{std::move(group), model, loss, optimizer, data,
                     checked(std::move(options), data)}) {
  if (model.communicates()) {
    bad_argument(
        "the trainer cannot take a layer that communicates, since ranks run unequal numbers of "
        "micro-batches; write the loop yourself");
  }
  if (const std::optional<std::int64_t> steps = loop_->options.total_steps)
    loop_->options.epochs = loop_->sampler.epochs_begun_in(*steps);
  loop_->plan_steps();
  const CallSite site(where);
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

// This choice changes the speed, and no bit.
int Trainer::Loop::choose_pass_length() const {
  if (!model.takes_many_micro_batches() || !loss.takes_many_micro_batches() ||
      !data.takes_many_micro_batches() || options.sum_order == SumOrder::any)
    return 1;

  const Tensor sample =
      Tensor::zeros(data.input_shape().with_leading(1), {data.input_dtype(), model.device()});
  nn::Context trial;
  model.forward(sample, trial, {.training = true, .step = 0, .recompute = options.recompute});
  const std::int64_t rows = ((sampler.place_in_epoch(0).size() - 1) / sync->micro_batches()) + 1;
  // The loss and the backward pass add about half as much again, or a whole block to recompute.
  const std::size_t of_sample = options.recompute ? 3 * trial.bytes() : trial.bytes() * 3 / 2;
  const std::size_t bytes_each = (rows * ((sample.elements() * sizeof(float)) + of_sample)) +
                                 trial.bytes_for_each_micro_batch();
  const std::size_t room = room_for_a_pass(model, std::min(group.size(), sync->micro_batches()));
  return static_cast<int>(
      std::clamp<std::size_t>(room / (bytes_each + 1), 1, nn::Pass::most_micro_batches));
}

std::int64_t Trainer::steps_per_epoch() const { return loop_->sampler.steps_per_epoch(); }
std::int64_t Trainer::scheduled_steps() const { return loop_->scheduled_steps(); }
const TrainerOptions& Trainer::options() const { return loop_->options; }
const nn::Model& Trainer::model() const { return loop_->model; }
const nn::Loss& Trainer::loss() const { return loop_->loss; }
const Dataset& Trainer::data() const { return loop_->data; }
const Progress& Trainer::progress() const { return loop_->progress; }
const GradientSync& Trainer::sync() const { return *loop_->sync; }
ConstView Trainer::gradient() const { return loop_->gradient; }

}  // namespace lockstep
