// Making a Trainer, and asking what it was made with.
#include <algorithm>
#include <limits>

#include <lockstep/base/detail/call_site.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/text.h"
#include "trainers/agreement.h"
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

}  // namespace

Trainer::Loop::Loop(Group members, nn::Model& to_train, const nn::Loss& to_lower,
                    nn::Optimizer& updater, const Dataset& all_data, TrainerOptions checked_options)
    : group(std::move(members)),
      model(to_train),
      loss(to_lower),
      optimizer(updater),
      options(std::move(checked_options)),
      // The loss rides behind the gradient, so it is summed in the same order.
      sync(make_gradient_sync(group, model.weights().elements(),
                              {.strategy = options.sync,
                               .sum_order = options.sum_order,
                               .micro_batches = options.micro_batches,
                               .extras = 1,
                               .device = model.device()})),
      stopping(options.patience
                   ? std::make_unique<EarlyStopping>(all_data, options.seed, model, *sync)
                   : nullptr),
      data(stopping ? stopping->training() : all_data),
      sampler(data.size(), options),
      feed(data, model.device()),
      monitor(group, sync->micro_batches(), model.device()),
      gradient_norm(Tensor::empty({}, model.device())) {
  if (options.total_steps) options.epochs = sampler.epochs_begun_in(*options.total_steps);
  plan_steps();
}

Trainer::Trainer(Group group, nn::Model& model, std::reference_wrapper<const nn::Loss> loss,
                 nn::Optimizer& optimizer, std::reference_wrapper<const Dataset> data,
                 TrainerOptions options, Group::Where where)
    : loop_(std::make_unique<Loop>(std::move(group), model, loss, optimizer, data,
                                   checked(std::move(options), data))) {
  if (model.communicates()) {
    bad_argument(
        "the trainer cannot take a layer that communicates, since ranks run unequal numbers of "
        "micro-batches; write the loop yourself");
  }
  const CallSite site(where);
  check_members_agree(loop_->group, *this);
  warn_of_slow_processors(loop_->group, model.device());
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

std::int64_t Trainer::Loop::scheduled_steps() const {
  return options.total_steps.value_or(options.epochs * sampler.steps_per_epoch());
}

void Trainer::Loop::plan_steps() {
  progress.total_steps = std::min(scheduled_steps(), options.max_steps.value_or(scheduled_steps()));
  if (!stopping) return;
  progress.best_epoch = stopping->best_step / sampler.steps_per_epoch();
  if ((progress.steps - stopping->best_step) / sampler.steps_per_epoch() >= options.patience)
    progress.total_steps = std::min(progress.total_steps, progress.steps);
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
