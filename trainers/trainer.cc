#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>

#include <lockstep/base/detail/call_site.h>
#include <lockstep/comm/job.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/random.h>
#include <lockstep/trainers/trainer.h>

#include "base/errors.h"
#include "base/text.h"
#include "base/trace/recorder.h"
#include "trainers/agreement.h"
#include "trainers/batches.h"
#include "trainers/early_stopping.h"
#include "trainers/evaluation.h"
#include "trainers/feed.h"
#include "trainers/loss_monitor.h"
#include "trainers/passes.h"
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
  at_least("a patience", options.patience.value_or(1), 1);
  at_least("warmup_steps", options.learning_rate.warmup_steps, 0);
  at_least("total_steps", options.total_steps.value_or(1), 1);
  at_least("random_batches_per_epoch", options.random_batches_per_epoch.value_or(1), 1);
  if (options.patience && options.random_batches_per_epoch)
    bad_argument("a patience needs shuffled epochs, and not random batches");
  if (options.epochs > std::numeric_limits<std::int64_t>::max() / data.size()) {
    bad_argument("{} epochs are more than can be counted", options.epochs);
  }
  return options;
}

const Dataset& samples_to_train_on(std::reference_wrapper<const Dataset> all,
                                   const detail::EarlyStopping* stopping) {
  if (stopping == nullptr) return all.get();
  return stopping->training;
}

}  // namespace

Trainer::Trainer(Group group, nn::Model& model, std::reference_wrapper<const nn::Loss> loss,
                 nn::Optimizer& optimizer, std::reference_wrapper<const Dataset> data,
                 TrainerOptions options, Group::Where where)
    : group_(std::move(group)),
      model_(model),
      loss_(loss),
      optimizer_(optimizer),
      stopping_(options.patience ? std::make_unique<detail::EarlyStopping>(
                                       detail::EarlyStopping::split(data, options.seed))
                                 : nullptr),
      data_(samples_to_train_on(data, stopping_.get())),
      options_(checked(std::move(options), data)),
      steps_per_epoch_(options_.random_batches_per_epoch.value_or(
          divide_rounding_up(data_.size(), options_.batch_size))),
      // The loss rides behind the gradient, so it is summed in the same order.
      sync_(make_gradient_sync(group_, model.weights().elements(),
                               {.strategy = options_.sync,
                                .sum_order = options_.sum_order,
                                .micro_batches = options_.micro_batches,
                                .extras = 1,
                                .device = model.device()})),
      order_(options_.random_batches_per_epoch ? options_.batch_size : data_.size()),
      feed_(std::make_unique<detail::Feed>(data_, model.device())),
      gradient_norm_(Tensor::empty({}, model.device())),
      monitor_(
          std::make_unique<detail::LossMonitor>(group_, sync_->micro_batches(), model.device())) {
  if (model.communicates()) {
    bad_argument(
        "the trainer cannot take a layer that communicates, since ranks run unequal numbers of "
        "micro-batches; write the loop yourself");
  }
  if (options_.total_steps)
    options_.epochs = divide_rounding_up(*options_.total_steps, steps_per_epoch_);
  if (stopping_) stopping_->other_weights = clone(owned_weights());
  plan_steps();
  const CallSite site(where);
  check_members_agree();
  warn_of_slow_processors();
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

void Trainer::check_members_agree() const {
  detail::Facts facts{{"version of the arithmetic", std::to_string(arithmetic_version)},
                      {"choice to stop early", std::to_string(options_.patience.value_or(0))},
                      {"number of training samples", std::to_string(data_.size())}};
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

void Trainer::warn_of_slow_processors() const {
  const std::vector<int> ranks = detail::ranks_where(
      group_, model_.device() == Device::cpu && vector_instructions() == "none");
  if (ranks.empty() || group_.rank() != 0) return;
  print_warning(fmt::format(
      "{} cannot use AVX2 with fused multiply-add, or NEON. The results are the same, but come "
      "dozens of times more slowly. In a virtual machine, ask for the host's processor type",
      detail::name_ranks(ranks)));
}

void Trainer::plan_steps() {
  progress_.total_steps =
      std::min(scheduled_steps(), options_.max_steps.value_or(scheduled_steps()));
  if (stopping_ && (progress_.steps - stopping_->best_step) / steps_per_epoch_ >= options_.patience)
    progress_.total_steps = std::min(progress_.total_steps, progress_.steps);
}

const Progress& Trainer::fit(const Dataset* test, TrainingObserver* observer, Group::Where where) {
  if (std::exchange(was_interrupted_, false)) end_epoch_if_due(test, observer, where);
  while (progress_.steps < progress_.total_steps) {
    step(where);
    if (observer != nullptr) observer->after_step(progress_);
    end_epoch_if_due(test, observer, where);
  }
  if (stopping_) {
    const CallSite site(where);
    use_best_weights(true);
    evaluate_epoch(test, where);
  }
  return progress_;
}

// Doing this twice changes nothing.
void Trainer::end_epoch_if_due(const Dataset* test, TrainingObserver* observer,
                               Group::Where where) {
  const bool ends_epoch = progress_.steps % steps_per_epoch_ == 0;
  if (!ends_epoch && progress_.steps < progress_.total_steps) return;
  digest(where);
  evaluate_epoch(test, where);
  // Only whole epochs are judged, so that a run that is cut short and resumed ends the same.
  if (stopping_ && ends_epoch) judge_epoch();
  if (observer != nullptr) observer->after_epoch(progress_);
}

void Trainer::evaluate_epoch(const Dataset* test, Group::Where where) {
  const auto checked_evaluation = [&](const Dataset& data, std::string_view name) {
    const Evaluation result = evaluate(data, where);
    if (std::isfinite(result.loss)) return result;
    report_divergence(fmt::format("the {} loss is {} after step {}", name, std::abs(result.loss),
                                  progress_.steps));
  };
  if (stopping_) progress_.validation = checked_evaluation(stopping_->validation, "validation");
  if (test != nullptr) progress_.test = checked_evaluation(*test, "test");
}

// The loss has the same bits on every member and at any world size, and so has this choice.
void Trainer::judge_epoch() {
  const double loss = progress_.validation.value_or(Evaluation{}).loss;
  if (stopping_->best_step == 0 || loss < stopping_->best_loss) {
    stopping_->best_step = progress_.steps;
    stopping_->best_loss = loss;
    copy(owned_weights(), stopping_->other_weights);
    progress_.best_epoch = progress_.epoch;
  }
  plan_steps();
}

/// Swaps the latest weights and the best ones if need be. Returns whether the model had the best.
bool Trainer::use_best_weights(bool wanted) {
  if (!stopping_ || stopping_->best_step == 0) return false;
  if (stopping_->model_has_best != wanted) {
    Tensor replaced = clone(owned_weights());
    copy(stopping_->other_weights, owned_weights());
    stopping_->other_weights = std::move(replaced);
    sync_->share_weights(model_.weights());
  }
  return std::exchange(stopping_->model_has_best, wanted);
}

const Progress& Trainer::step(Group::Where where) {
  const CallSite site(where);
  const Phase phase("step");
  const auto start = std::chrono::steady_clock::now();
  const std::int64_t step = progress_.steps;
  const std::int64_t epoch = step / steps_per_epoch_;
  if (step >= scheduled_steps()) {
    bad_argument("all {} steps are done; raise TrainerOptions::{} to take more", step,
                 options_.total_steps ? "total_steps" : "epochs");
  }
  use_best_weights(false);
  const Range samples = samples_of(step);
  choose_batch(step);

  if (micro_batches_per_pass_ == 0) {
    micro_batches_per_pass_ = detail::micro_batches_per_pass(
        *this, divide_rounding_up(samples_of(0).size(), sync_->micro_batches()), group_.size());
  }
  const auto [gradient, loss_sum] =
      sync_->sum_many(micro_batches_per_pass_, [this](const Range& node, const Buffer& out) {
        compute_gradient(node, View::of(out), monitor_->own_loss(progress_.steps, node.begin),
                         [this](std::int64_t first) { sync_->done_from(first); });
      });
  gradient_ = ConstView::of(gradient);
  if (options_.verify) verify_gradient();
  monitor_->record_loss_sum(step, ConstView::of(loss_sum));
  if (options_.clip_norm) {
    const Phase clipping("clip");
    const View clipped = View::of(sync_->writable_sums().gradient);
    sync_->norm(gradient_norm_);
    nn::clip_by_global_norm(clipped, *options_.clip_norm, gradient_norm_);
    gradient_ = clipped;
    monitor_->record_norm(step, gradient_norm_);
  }

  // The lag is fixed, so that all ranks find a bad loss in the same step. Ranks that may regroup
  // have none, since their weights must never take a sum that was cut off.
  const bool lags = model_.device() == Device::cuda && !detail::may_regroup(group_) &&
                    samples.end < samples_per_epoch() && step + 1 != progress_.total_steps;
  review_steps_before(step + 1 - (lags ? detail::LossMonitor::most_lag : 0));

  const Phase updating("update");
  is_updating_ = true;
  if (sync_->owned().size() > 0) {
    optimizer_.step(owned_weights(), gradient_, options_.learning_rate.at(step, scheduled_steps()));
  }
  sync_->share_weights(model_.weights());
  is_updating_ = false;
  ++progress_.steps;
  progress_.epoch = epoch + 1;
  progress_.samples += samples.size();
  progress_.seconds +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return progress_;
}

// Nothing here depends on which rank runs it.
void Trainer::compute_gradient(const Range& micro_batches, const View& out, const View& own_loss,
                               const nn::BackwardProgress& progress) {
  const auto samples_in = [&](std::int64_t micro_batch) {
    return share_of(std::ssize(batch_), sync_->micro_batches(), micro_batch);
  };
  const Range share{samples_in(micro_batches.begin).begin, samples_in(micro_batches.end - 1).end};
  if (share.size() == 0) {
    fill(out, 0);
    return;
  }
  std::array<std::int64_t, nn::Pass::most_micro_batches> ends{};
  for (std::int64_t i = 0; i < micro_batches.size(); ++i)
    ends.at(i) = samples_in(micro_batches.begin + i).end - share.begin;
  const nn::Pass pass{.training = true,
                      .seed = options_.seed,
                      .step = progress_.steps,
                      .first_sample = share.begin,
                      .micro_batch_ends = std::span(ends).first(
                          micro_batches.size() > 1 ? micro_batches.size() : 0),
                      .any_order = options_.sum_order == SumOrder::any};
  const auto [inputs, targets] = feed_->fetch(batch_.subspan(share.begin, share.size()));
  std::optional<Phase> phase(std::in_place, "forward");
  const nn::Loss::Result loss =
      loss_.compute(model_.forward(inputs, context_, pass), targets, context_);

  phase.emplace("backward");
  // The divisor is the whole batch's size, so that uneven shares add up to its exact mean.
  loss.gradient /= static_cast<float>(batch_.size());
  const std::int64_t weights = model_.weights().elements();
  const ConstView losses = loss.losses.broadcast_to({1, loss.losses.elements()}).transpose();
  copy(context_.sum_rows(losses, own_loss), out.slice(0, weights, weights + 1));
  model_.backward(loss.gradient, context_, out.slice(0, 0, weights), progress);
}

void Trainer::choose_batch(std::int64_t step) {
  if (options_.random_batches_per_epoch) {
    RandomStream{options_.seed, RandomUse::shuffle, static_cast<std::uint64_t>(step), 1}.choose(
        order_, data_.size());
    batch_ = order_;
    return;
  }
  const std::int64_t epoch = step / steps_per_epoch_;
  if (std::exchange(epoch_in_order_, epoch) != epoch) {
    RandomStream{options_.seed, RandomUse::shuffle, static_cast<std::uint64_t>(epoch)}.permute(
        order_);
  }
  batch_ = std::span(order_).subspan(samples_of(step).begin, samples_of(step).size());
}

std::int64_t Trainer::samples_per_epoch() const {
  return options_.random_batches_per_epoch ? steps_per_epoch_ * options_.batch_size : data_.size();
}

/// Its batch's place in its epoch.
Range Trainer::samples_of(std::int64_t step) const {
  return detail::batch_of(samples_per_epoch(), options_.batch_size, step % steps_per_epoch_);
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

void Trainer::verify_gradient() {
  const Phase phase("verify");
  Tensor unused_loss = Tensor::empty({1}, model_.device());
  detail::verify_gradient(group_, model_, *sync_, options_.sum_order, gradient_,
                          progress_.steps + 1, [&](int micro_batch, const View& out) {
                            compute_gradient({micro_batch, micro_batch + 1}, out, unused_loss, {});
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
  detail::check_agreement(
      group_, {{"weights", hash}},
      "Give every rank the same optimiser, and use lockstep::math in your own formulas.");
  return hash;
}

}  // namespace lockstep
