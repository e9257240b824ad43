#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>

#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/random.h>
#include <lockstep/trainers/trainer.h>

#include "base/call_site.h"
#include "base/errors.h"
#include "base/trace/recorder.h"
#include "trainers/agreement.h"
#include "trainers/evaluation.h"
#include "trainers/feed.h"
#include "trainers/loss_monitor.h"
#include "trainers/verifier.h"

namespace lockstep {
namespace {

using detail::bad_argument;
using detail::CallSite;
using detail::is_finite;
using detail::Phase;
using detail::report_divergence;

std::int64_t divide_rounding_up(std::int64_t a, std::int64_t b) {
  return (a / b) + (a % b != 0 ? 1 : 0);
}

TrainerOptions checked(TrainerOptions options, const Dataset& data) {
  const auto at_least = [](std::string_view name, std::int64_t value, std::int64_t least) {
    if (value < least)
      bad_argument("the trainer needs {} of at least {}, not {}", name, least, value);
  };
  at_least("a data set with a size", data.size(), 1);
  at_least("a batch_size", options.batch_size, 1);
  at_least("epochs", options.epochs, 1);
  at_least("max_steps", options.max_steps.value_or(0), 0);
  at_least("warmup_steps", options.learning_rate.warmup_steps, 0);
  if (options.epochs > std::numeric_limits<std::int64_t>::max() / data.size()) {
    bad_argument("{} epochs are more than can be counted", options.epochs);
  }
  return options;
}

}  // namespace

Trainer::Trainer(Group group, nn::Model& model, std::reference_wrapper<const nn::Loss> loss,
                 nn::Optimizer& optimizer, std::reference_wrapper<const Dataset> data,
                 TrainerOptions options, Group::Where where)
    : group_(std::move(group)),
      model_(model),
      loss_(loss),
      optimizer_(optimizer),
      data_(data),
      options_(checked(std::move(options), data)),
      steps_per_epoch_(divide_rounding_up(data_.size(), options_.batch_size)),
      // The loss rides behind the gradient, so it is summed in the same order.
      sync_(make_gradient_sync(group_, model.weights().elements(),
                               {.strategy = options_.sync,
                                .sum_order = options_.sum_order,
                                .micro_batches = options_.micro_batches,
                                .extras = 1,
                                .device = model.device()})),
      order_(data_.size()),
      feed_(std::make_unique<detail::Feed>(
          data, divide_rounding_up(samples_of(0).size(), sync_->micro_batches()), model.device())),
      gradient_norm_(Tensor::empty({}, model.device())),
      monitor_(
          std::make_unique<detail::LossMonitor>(group_, sync_->micro_batches(), model.device())) {
  if (model.communicates()) {
    bad_argument(
        "the trainer cannot take a layer that communicates, since ranks run unequal numbers of "
        "micro-batches; write the loop yourself");
  }
  const std::int64_t scheduled = options_.epochs * steps_per_epoch_;
  progress_.total_steps = std::min(scheduled, options_.max_steps.value_or(scheduled));
  const CallSite site(where);
  check_members_agree();
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::check_members_agree() const {
  detail::Facts facts{{"number of training samples", std::to_string(data_.size())}};
  for (const detail::Setting& setting : detail::settings_of(*this))
    facts.emplace_back(setting.phrase, setting.value);
  facts.insert(facts.end(), {{"number of steps", std::to_string(progress_.total_steps)},
                             {"sync strategy", options_.sync},
                             {"choice to verify", options_.verify ? "yes" : "no"},
                             {"number of weights", std::to_string(model_.weights().elements())},
                             {"initial weights", fingerprint(model_.weights())}});
  detail::check_agreement(group_, facts,
                          "Give every rank the same data, model, seed and settings.");
}

const Progress& Trainer::fit(const Dataset* test, TrainingObserver* observer, Group::Where where) {
  while (progress_.steps < progress_.total_steps) {
    step(where);
    if (observer != nullptr) observer->after_step(progress_);
    if (progress_.steps % steps_per_epoch_ != 0 && progress_.steps < progress_.total_steps)
      continue;
    digest(where);
    if (test != nullptr) progress_.test = evaluate(*test, where);
    if (progress_.test && !std::isfinite(progress_.test->loss)) {
      report_divergence(fmt::format("the test loss is {} after step {}",
                                    std::abs(progress_.test->loss), progress_.steps));
    }
    if (observer != nullptr) observer->after_epoch(progress_);
  }
  return progress_;
}

const Progress& Trainer::step(Group::Where where) {
  const CallSite site(where);
  const Phase phase("step");
  const auto start = std::chrono::steady_clock::now();
  const std::int64_t step = progress_.steps;
  const std::int64_t epoch = step / steps_per_epoch_;
  if (epoch >= options_.epochs)
    bad_argument("all {} steps are done; raise TrainerOptions::epochs to take more", step);
  const Range samples = samples_of(step);
  if (std::exchange(epoch_in_order_, epoch) != epoch) {
    RandomStream{options_.seed, RandomUse::shuffle, static_cast<std::uint64_t>(epoch)}.permute(
        order_);
  }
  batch_ = std::span(order_).subspan(samples.begin, samples.size());

  const auto [gradient, loss_sum] = sync_->sum([this](int micro_batch, const Buffer& out) {
    compute_gradient(micro_batch, View::of(out), monitor_->own_loss(progress_.steps, micro_batch),
                     [this](std::int64_t first) { sync_->done_from(first); });
  });
  gradient_ = View::of(gradient);
  if (options_.verify) verify_gradient();
  monitor_->record_loss_sum(step, View::of(loss_sum));
  if (options_.clip_norm) {
    const Phase clipping("clip");
    sync_->norm(gradient_norm_);
    nn::clip_by_global_norm(gradient_, *options_.clip_norm, gradient_norm_);
    monitor_->record_norm(step, gradient_norm_);
  }

  // The lag is fixed, so that all ranks find a bad loss in the same step.
  const bool lags = model_.device() == Device::cuda && samples.end < data_.size() &&
                    step + 1 != progress_.total_steps;
  review_steps_before(step + 1 - (lags ? detail::LossMonitor::most_lag : 0));

  const Phase updating("update");
  if (sync_->owned().size() > 0) {
    optimizer_.step(owned_weights(), gradient_,
                    options_.learning_rate.at(step, options_.epochs * steps_per_epoch_));
  }
  sync_->share_weights(model_.weights());
  ++progress_.steps;
  progress_.epoch = epoch + 1;
  progress_.samples += samples.size();
  progress_.seconds +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return progress_;
}

// Nothing here depends on which rank runs it.
void Trainer::compute_gradient(int micro_batch, const View& out, const View& own_loss,
                               const nn::BackwardProgress& progress) {
  const Range share = share_of(std::ssize(batch_), sync_->micro_batches(), micro_batch);
  if (share.size() == 0) {
    fill(out, 0);
    return;
  }
  const nn::Pass pass{.training = true,
                      .seed = options_.seed,
                      .step = progress_.steps,
                      .first_sample = share.begin};
  const auto [inputs, targets] = feed_->fetch(batch_.subspan(share.begin, share.size()));
  std::optional<Phase> phase(std::in_place, "forward");
  const nn::Loss::Result loss =
      loss_.compute(model_.forward(inputs, context_, pass), targets, context_);

  phase.emplace("backward");
  // The divisor is the whole batch's size, so that uneven shares add up to its exact mean.
  loss.gradient /= static_cast<float>(batch_.size());
  const std::int64_t weights = model_.weights().elements();
  copy(sum(loss.losses, 0, own_loss), out.select(0, weights));
  model_.backward(loss.gradient, context_, out.slice(0, 0, weights), progress);
}

/// Its batch's place in its epoch.
Range Trainer::samples_of(std::int64_t step) const {
  const std::int64_t first = step % steps_per_epoch_ * options_.batch_size;
  return {first, std::min(first + options_.batch_size, data_.size())};
}

void Trainer::review_steps_before(std::int64_t end) {
  for (; steps_reviewed_ < end; ++steps_reviewed_) {
    const double loss_sum = monitor_->checked_loss_sum(steps_reviewed_);
    const Range samples = samples_of(steps_reviewed_);
    epoch_loss_sum_ = loss_sum + (samples.begin == 0 ? 0 : epoch_loss_sum_);
    progress_.batch_loss = loss_sum / static_cast<double>(samples.size());
    progress_.epoch_loss = epoch_loss_sum_ / static_cast<double>(samples.end);
  }
}

View Trainer::owned_weights() const {
  return model_.weights().slice(0, sync_->owned().begin, sync_->owned().end);
}

TrainerState Trainer::state(Group::Where where) {
  const CallSite site(where);
  review_steps_before(progress_.steps);
  digest();
  TrainerState saved{progress_.steps, epoch_loss_sum_, progress_.batch_loss, progress_.seconds,
                     to(model_.weights(), Device::cpu)};
  for (const auto& [name, own] : optimizer_.state(owned_weights())) {
    Tensor& whole = saved.optimizer[name] = Tensor::empty(saved.weights.shape());
    copy(own, whole.slice(0, sync_->owned().begin, sync_->owned().end));
    sync_->share_weights(whole);
    if (!is_finite(whole))
      report_divergence(
          fmt::format("the optimiser's {} is not finite after step {}", name, progress_.steps));
  }
  return saved;
}

void Trainer::restore(const TrainerState& state) {
  const std::map<std::string, View> arrays = optimizer_.state(owned_weights());
  const auto fits = [&](const auto& named) {
    const auto saved = state.optimizer.find(named.first);
    return saved != state.optimizer.end() && saved->second.shape() == state.weights.shape();
  };
  if (state.steps < 0 || state.steps > options_.epochs * steps_per_epoch_ ||
      state.weights.shape() != model_.weights().shape() ||
      state.optimizer.size() != arrays.size() || !std::ranges::all_of(arrays, fits)) {
    bad_argument("a state of {} steps and {} weights is not one of this model, optimiser and run",
                 state.steps, state.weights.elements());
  }
  copy(state.weights, model_.weights());
  for (const auto& [name, own] : arrays)
    copy(state.optimizer.at(name).slice(0, sync_->owned().begin, sync_->owned().end), own);
  optimizer_.resume_after(state.steps);

  steps_reviewed_ = state.steps;
  epoch_loss_sum_ = state.epoch_loss_sum;
  progress_ = {.steps = state.steps,
               .total_steps = progress_.total_steps,
               .batch_loss = state.batch_loss,
               .seconds = state.seconds};
  if (state.steps == 0) return;
  const std::int64_t in_epoch = samples_of(state.steps - 1).end;
  progress_.epoch = divide_rounding_up(state.steps, steps_per_epoch_);
  progress_.samples = ((progress_.epoch - 1) * data_.size()) + in_epoch;
  progress_.epoch_loss = epoch_loss_sum_ / static_cast<double>(in_epoch);
}

void Trainer::verify_gradient() {
  const Phase phase("verify");
  Tensor unused_loss = Tensor::empty({}, model_.device());
  detail::verify_gradient(group_, model_, *sync_, options_.sum_order, gradient_,
                          progress_.steps + 1, [&](int micro_batch, const View& out) {
                            compute_gradient(micro_batch, out, unused_loss, {});
                          });
}

Evaluation Trainer::evaluate(const Dataset& data, Group::Where where) {
  const CallSite site(where);
  return detail::evaluate(group_, model_, loss_, data,
                          {.seed = options_.seed, .step = progress_.steps});
}

std::string Trainer::digest(Group::Where where) const {
  const CallSite site(where);
  const ConstView weights = model_.weights();
  if (!is_finite(weights)) {
    report_divergence(fmt::format("a weight is not finite after step {}", progress_.steps));
  }
  std::string hash = fingerprint(weights);
  detail::check_agreement(group_, {{"weights", hash}},
                          "Give every rank the same optimiser, and the same kind of processor.");
  return hash;
}

}  // namespace lockstep
