#include "trainers/passes.h"

#include "base/errors.h"

namespace lockstep::detail {

Passes::Passes(const nn::Model& model, const nn::Loss& loss, const Dataset& data,
               const TrainerOptions& options, Grid* grid)
    : model_(model), loss_(loss), options_(options), grid_(grid) {
  for (int i = grid != nullptr ? grid->stage().passes_in_flight() : 1; i > 0; --i)
    flights_.push_back({Feed(data, model.device())});
}

void Passes::finish(int pass, Outputs outputs) {
  outputs_ = std::move(outputs);
  if (grid_ != nullptr)
    return grid_->stage().take_turn(pass, *this, Weights::of(model_).arrangement(),
                                    outputs_.gradient);
  forward(pass);
  backward(pass, {});
}

void Passes::plan_pipeline(const Group& replicas) {
  const int busy = std::min(replicas.size(), plan.micro_batches);
  const Range own =
      replicas.rank() < busy ? share_of(plan.micro_batches, busy, replicas.rank()) : Range{};
  nodes.clear();
  for (std::int64_t i = own.begin; i < own.end; ++i) {
    if (plan.samples_in({i, i + 1}).size() > 0) nodes.push_back({i, i + 1});
  }
}

void Passes::compute(const Range& node, const View& out, const View& own_loss,
                     nn::BackwardProgress on_progress) {
  if (plan.samples_in(node).size() == 0) return (void)fill(out, 0);
  if (grid_ == nullptr || grid_->stage().pipeline().size() == 1) nodes.assign(1, node);
  const auto pass = std::ranges::find(nodes, node);
  if (pass == nodes.end()) bad_argument("the stages of a pipeline got different micro-batches");
  const std::int64_t weights = out.elements() - 1;
  finish(static_cast<int>(pass - nodes.begin()),
         {out.slice(0, 0, weights), out.slice(0, weights, weights + 1), own_loss,
          std::move(on_progress)});
}

ConstView Passes::forward(int pass) {
  Flight& flight = flights_[pass % flights_.size()];
  // An idle pass is there because other replicas need this one's shards. Any sample will do.
  const Range node = is_idle(pass) ? Range{} : nodes[pass];
  const std::int64_t first = plan.samples_in(node).begin;
  for (std::int64_t i = 0; i < node.size(); ++i)
    flight.ends.at(i) = plan.samples_in({node.begin, node.begin + i + 1}).size();
  const nn::Pass settings{
      .training = true,
      .seed = options_.seed,
      .step = plan.step,
      .first_sample = first,
      .micro_batch_ends = std::span(flight.ends).first(node.size() > 1 ? node.size() : 0),
      .any_order = options_.sum_order == SumOrder::any,
      .recompute = options_.recompute};
  const auto [inputs, targets] = flight.feed.fetch(plan.batch.subspan(first, samples_of(pass)));
  const Phase phase("forward");
  const ConstView output = Weights::forward(model_, inputs, flight.context, settings,
                                            grid_ != nullptr ? &grid_->stage() : nullptr);
  if (grid_ == nullptr || grid_->stage().is_last())
    flight.loss.emplace(loss_.compute(output, targets, flight.context));
  return output;
}

ConstView Passes::backward(int pass, const ConstView& output_gradient) {
  const Phase phase("backward");
  auto& [feed, context, ends, loss] = flights_[pass % flights_.size()];
  if (loss && !is_idle(pass)) {
    // The divisor is the whole batch's, so that uneven shares add up to its exact mean.
    loss->gradient /= static_cast<float>(plan.divisor);
    const ConstView losses = loss->losses.broadcast_to({1, loss->losses.elements()}).transpose();
    copy(context.sum_rows(losses, outputs_.own_loss), outputs_.loss);
  } else {
    fill(outputs_.loss, 0);
  }
  Shards* const shards = grid_ != nullptr ? grid_->shards() : nullptr;
  if (shards != nullptr) shards->begin_backward(context, pass, is_idle(pass));
  const ConstView input_gradient =
      Weights::backward(model_, loss ? loss->gradient : output_gradient, context, outputs_.gradient,
                        outputs_.on_progress, grid_ != nullptr && !grid_->stage().is_first());
  if (shards != nullptr) shards->end_backward();
  return input_gradient;
}

}  // namespace lockstep::detail
