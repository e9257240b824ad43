// The training loop: `fit` takes steps, and `step` sums a gradient and applies it.
#include <chrono>

#include <lockstep/base/detail/call_site.h>

#include "base/errors.h"
#include "trainers/evaluation.h"
#include "trainers/loop.h"

namespace lockstep {

using namespace detail;

const Progress& Trainer::fit(const Dataset* test, TrainingObserver* observer, Group::Where where) {
  Progress& now = loop_->progress;
  EarlyStopping* const stopping = loop_->stopping.get();
  const auto checked_evaluation = [&](const Dataset& samples, std::string_view name) {
    const Evaluation result = evaluate(samples, where);
    if (std::isfinite(result.loss)) return result;
    report_divergence(
        fmt::format("the {} loss is {} after step {}", name, std::abs(result.loss), now.steps));
  };
  const auto evaluate_model = [&] {
    if (stopping != nullptr)
      now.validation = checked_evaluation(stopping->validation(), "validation");
    if (test != nullptr) now.test = checked_evaluation(*test, "test");
  };
  // Doing this twice changes nothing.
  const auto end_epoch_if_due = [&] {
    const bool ends_epoch = now.steps % steps_per_epoch() == 0;
    if (!ends_epoch && now.steps < now.total_steps) return;
    digest(where);
    evaluate_model();
    // Only whole epochs are judged, so that a run that is cut short and resumed ends the same.
    if (stopping != nullptr && ends_epoch) stopping->after_epoch(now);
    loop_->plan_steps();
    if (observer != nullptr) observer->after_epoch(now);
  };

  if (std::exchange(loop_->was_interrupted, false)) end_epoch_if_due();
  while (now.steps < now.total_steps) {
    step(where);
    if (observer != nullptr) observer->after_step(now);
    end_epoch_if_due();
  }
  if (stopping != nullptr) {
    const CallSite site(where);
    stopping->use_best_weights(true);
    evaluate_model();
  }
  return now;
}

const Progress& Trainer::step(Group::Where where) {
  const CallSite site(where);
  loop_->take_step();
  return loop_->progress;
}

void Trainer::Loop::take_step() {
  const Phase phase("step");
  const auto start = std::chrono::steady_clock::now();
  const std::int64_t step = progress.steps;
  if (step >= scheduled_steps()) {
    bad_argument("all {} steps are done; raise {} to take more", step,
                 options.total_steps ? "TrainerOptions::total_steps" : "TrainerOptions::epochs");
  }
  if (stopping) stopping->use_best_weights(false);
  if (pass_length == 0) pass_length = choose_pass_length();
  divisor = count_targets();

  const auto [sum, loss_sum] =
      sync->sum_many(pass_length, [this](const Range& node, const Buffer& out) {
        compute_gradient(node, View::of(out), monitor.own_loss(progress.steps, node.begin),
                         [this](std::int64_t first) { sync->done_from(first); });
      });
  gradient = ConstView::of(sum);
  if (options.verify) verify_gradient();
  monitor.record_loss_sum(step, ConstView::of(loss_sum), divisor);
  if (options.clip_norm) {
    const Phase clipping("clip");
    const View clipped = View::of(sync->writable_sums().gradient);
    sync->norm(gradient_norm);
    nn::clip_by_global_norm(clipped, *options.clip_norm, gradient_norm);
    gradient = clipped;
    monitor.record_norm(step, gradient_norm);
  }

  // The lag is fixed, so that all ranks find a bad loss in the same step.
  const bool lags = may_run_ahead() && (step + 1) % sampler.steps_per_epoch() != 0 &&
                    step + 1 != progress.total_steps;
  monitor.review_steps_before(step + 1 - (lags ? LossMonitor::most_lag : 0), sampler, progress);

  const Phase updating("update");
  is_updating = true;
  if (sync->owned().size() > 0)
    optimizer.step(owned_weights(), gradient, options.learning_rate.at(step, scheduled_steps()));
  sync->share_weights(model.weights());
  is_updating = false;
  count_steps(step + 1);
  progress.seconds += Seconds(std::chrono::steady_clock::now() - start).count();
}

// Each rank's own mean would give a token more weight the fewer its rank has. So all ranks first
// add up their counts, which are whole numbers, and therefore exact in any order.
std::int64_t Trainer::Loop::count_targets() {
  const std::span<const std::int64_t> batch = sampler.batch(progress.steps);
  if (!loss.ignored_target()) return std::ssize(batch);
  const Range own = share_of(sync->micro_batches(), group.size(), group.rank());
  std::int64_t count = 0;
  for (std::int64_t i = own.begin; i < own.end; ++i) {
    const Range share = share_of(std::ssize(batch), sync->micro_batches(), i);
    if (share.size() > 0)
      count +=
          loss.count_targets(feed.fetch_in_place(batch.subspan(share.begin, share.size())).targets);
  }
  group.all_reduce(count);
  return std::max<std::int64_t>(count, 1);
}

// Nothing here depends on which rank runs it.
void Trainer::Loop::compute_gradient(const Range& micro_batches, const View& out,
                                     const View& own_loss,
                                     const nn::BackwardProgress& on_progress) {
  const std::span<const std::int64_t> batch = sampler.batch(progress.steps);
  const auto samples_in = [&](std::int64_t micro_batch) {
    return share_of(std::ssize(batch), sync->micro_batches(), micro_batch);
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
                      .seed = options.seed,
                      .step = progress.steps,
                      .first_sample = share.begin,
                      .micro_batch_ends = std::span(ends).first(
                          micro_batches.size() > 1 ? micro_batches.size() : 0),
                      .any_order = options.sum_order == SumOrder::any,
                      .recompute = options.recompute};
  const auto [inputs, targets] = feed.fetch(batch.subspan(share.begin, share.size()));
  std::optional<Phase> phase(std::in_place, "forward");
  const nn::Loss::Result result =
      loss.compute(model.forward(inputs, context, pass), targets, context);

  phase.emplace("backward");
  // The divisor is the whole batch's, so that uneven shares add up to its exact mean.
  result.gradient /= static_cast<float>(divisor);
  const std::int64_t weights = model.weights().elements();
  const ConstView losses = result.losses.broadcast_to({1, result.losses.elements()}).transpose();
  copy(context.sum_rows(losses, own_loss), out.slice(0, weights, weights + 1));
  model.backward(result.gradient, context, out.slice(0, 0, weights), on_progress);
}

double Trainer::gradient_norm(Group::Where where) {
  const CallSite site(where);
  if (options().clip_norm) return loop_->monitor.norm();
  if (model().device() != Device::cpu) return 0;
  loop_->sync->norm(loop_->gradient_norm);
  return loop_->gradient_norm.at({});
}

Evaluation Trainer::evaluate(const Dataset& data, Group::Where where) {
  const CallSite site(where);
  return detail::evaluate(loop_->group, model(), loss(), data,
                          {.seed = options().seed, .step = progress().steps});
}

std::string Trainer::digest(Group::Where where) const {
  const CallSite site(where);
  const ConstView weights = model().weights();
  if (!is_finite(weights))
    report_divergence(fmt::format("a weight is not finite after step {}", progress().steps));
  std::string hash = fingerprint(weights);
  check_agreement(
      loop_->group, {{"weights", hash}},
      "Give every rank the same optimiser, and use lockstep::math in your own formulas.");
  return hash;
}

}  // namespace lockstep
