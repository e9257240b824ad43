#include "trainers/layout/stages.h"

#include <algorithm>

#include "base/errors.h"

namespace lockstep::detail {
namespace {

/// Each stage's first call, and then the number of calls, so that the busiest stage has the least
/// work.
std::vector<int> balanced_cuts(const Outline& outline, int stages) {
  std::vector<int> places{0};   // Where a stage may begin or end,
  std::vector<double> work{0};  // and the work before there.
  double so_far = 0;
  for (int i = 1; i <= std::ssize(outline.calls); ++i) {
    so_far += outline.calls[i - 1].work;
    if (i < std::ssize(outline.calls) && !outline.calls[i].can_begin_stage) continue;
    places.push_back(i);
    work.push_back(so_far);
  }
  // For each place, the best way to reach it with the stages so far, and its busiest stage's work.
  struct Way {
    double busiest = HUGE_VAL;
    std::vector<int> cuts;
  };
  std::vector<Way> best(places.size());
  best.front() = {0, {0}};
  for (int stage = 0; stage < stages; ++stage) {
    std::vector<Way> next(places.size());
    for (std::size_t end = 0; end < places.size(); ++end) {
      for (std::size_t begin = 0; begin < end; ++begin) {
        const double busiest = std::max(best[begin].busiest, work[end] - work[begin]);
        if (busiest < next[end].busiest) next[end] = {busiest, best[begin].cuts};
      }
      next[end].cuts.push_back(places[end]);
    }
    best = std::move(next);
  }
  return best.back().cuts;
}

int stage_of(int call, const std::vector<int>& firsts) {
  int stage = 0;
  while (stage + 2 < std::ssize(firsts) && firsts[stage + 1] <= call) ++stage;
  return stage;
}

[[noreturn]] void refuse_other_blocks() {
  bad_argument(
      "a model in several stages must use the same weights in the same order in every pass, and "
      "each stage must need only its first block's input. This pass differs from those of "
      "training");
}

}  // namespace

int most_stages(const Outline& outline) {
  return 1 +
         static_cast<int>(std::ranges::count_if(outline.calls, &Outline::Call::can_begin_stage));
}

Stage::Stage(Group pipeline, const nn::Model& model, const ConstView& sample)
    : pipeline_(std::move(pipeline)), device_(model.device()), inboxes_(passes_in_flight() + 1) {
  training_ = &plan_for(model, sample, true);
  const int own = pipeline_.rank();
  for (const nn::Parameter* parameter : model.parameters()) {
    std::vector<int> stages;
    for (const int call : outline().uses[Weights::index_of(*parameter)].calls)
      stages.push_back(stage_of(call, training_->firsts));
    // One that is never used stays with its neighbour.
    if (stages.empty()) stages = {stages_of_.empty() ? 0 : stages_of_.back().front()};
    const bool with_previous = stages.front() < own && own <= stages.back();
    const bool with_next = stages.front() <= own && own < stages.back();
    if (with_previous || with_next) relayed_.push_back({parameter, with_previous, with_next});
    stages_of_.push_back(std::move(stages));
  }
  if (pipeline_.size() > 1) plan_for(model, sample, false);  // To refuse it before any work.
}

// A pass of another kind may leave out blocks, such as a Dropout, but not those that have weights.
const Stage::Plan& Stage::plan_for(const nn::Model& model, const ConstView& input, bool training) {
  if (pipeline_.size() == 1 && training_ != nullptr) return *training_;
  const std::pair key(to_string(input.shape().without(0)), training);
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  Plan plan{outline_of(model, input, training), {0}};
  const std::vector<Outline::Call>& calls = plan.outline.calls;
  if (training_ == nullptr) {
    plan.firsts = balanced_cuts(plan.outline, pipeline_.size());
    return plans_[key] = std::move(plan);
  }
  for (int stage = 1; stage < pipeline_.size(); ++stage) {
    const auto first = outline().calls.begin() + training_->firsts[stage];
    auto earlier =
        std::ranges::count(outline().calls.begin(), first, first->block, &Outline::Call::block);
    const auto same = std::ranges::find_if(calls, [&](const Outline::Call& call) {
      return call.block == first->block && earlier-- == 0;
    });
    if (same == calls.end() || !same->can_begin_stage || same - calls.begin() <= plan.firsts.back())
      refuse_other_blocks();
    plan.firsts.push_back(static_cast<int>(same - calls.begin()));
  }
  plan.firsts.push_back(static_cast<int>(calls.size()));
  for (std::size_t i = 0; i < stages_of_.size(); ++i) {
    for (const int call : plan.outline.uses[i].calls) {
      if (std::ranges::count(stages_of_[i], stage_of(call, plan.firsts)) == 0)
        refuse_other_blocks();
    }
  }
  return plans_[key] = std::move(plan);
}

std::vector<std::string> Stage::beginnings() const {
  std::vector<std::string> names;
  for (int stage = 1; stage < pipeline_.size(); ++stage)
    names.push_back(outline().calls[training_->firsts[stage]].first_parameter->name());
  return names;
}

// Weights that several stages use, such as a tied embedding.

void Stage::borrow(Arrangement& arrangement) {
  for (Relayed& one : relayed_) {
    if (!one.with_previous) continue;
    const std::size_t index = Weights::index_of(*one.parameter);
    const Shape shape =
        arrangement.slices.own_shape(one.parameter->shape(), Weights::slicing_of(*one.parameter));
    one.gradient = Tensor::empty(shape, device_);
    // A stage that does not use it only passes it along, and one buffer is enough for that.
    const bool uses_it = std::ranges::count(stages_of_[index], pipeline_.rank()) > 0;
    if (uses_it) one.value = Tensor::empty(shape, device_);
    arrangement.parameters[index] = {.value = uses_it ? one.value.view() : one.gradient.view(),
                                     .apart = one.gradient.view()};
  }
}

void Stage::lend_weights(Weights& weights) const {
  for (const Relayed& one : relayed_) {
    const View value = writable(weights.value_of(*one.parameter));
    if (one.with_previous) pipeline_.recv(value, pipeline_.rank() - 1);
    if (one.with_next) pipeline_.send(value, pipeline_.rank() + 1);
  }
}

// The schedule.

/// Room for the input of that stage, or for its gradient. There is none beyond the pipeline's ends.
View Stage::inbox(std::size_t index, int stage, std::int64_t samples) {
  if (stage == 0 || stage == pipeline_.size()) return {};
  const Shape shape = now_->outline.calls[now_->firsts[stage]].input.shape_for(samples);
  Tensor& room = inboxes_[index];
  if (room.elements() < shape.elements()) room = Tensor::empty({shape.elements()}, device_);
  return room.slice(0, 0, shape.elements()).reshape(shape);
}

/// A send waits for its receive, so two neighbours that both have something must swap in one call.
void Stage::exchange(int stage, const ConstView& sent, const View& received) const {
  if (stage < 0 || stage == pipeline_.size()) return;
  if (sent.elements() > 0 && received.elements() > 0)
    return pipeline_.send_recv(sent, stage, received, stage);
  if (sent.elements() > 0) pipeline_.send(sent, stage);
  if (received.elements() > 0) pipeline_.recv(received, stage);
}

ConstView Stage::forward_alone(const nn::Model& model, const ConstView& input, nn::Context& context,
                               const nn::Pass& pass) {
  now_ = &plan_for(model, input, pass.training);
  const View received = inbox(0, pipeline_.rank(), input.shape()[0]);
  exchange(pipeline_.rank() - 1, {}, received);
  received_ = received;
  const ConstView output = Weights::forward(model, input, context, pass, this);
  exchange(pipeline_.rank() + 1, output, {});
  return output;
}

// One forward, one backward (Narayanan et al., 2021). A stage first runs one pass ahead for each
// stage after it. From then on it takes turns, so it never keeps more passes than that.
void Stage::take_turn(int pass, StagePasses& passes, const Arrangement& arrangement,
                      const View& gradient) {
  now_ = training_;
  const int own = pipeline_.rank();
  const int ahead = passes_in_flight() - 1;
  const auto input_of = [&](int one) {
    return one < passes.count() ? inbox(one % passes_in_flight(), own, passes.samples_of(one))
                                : View();
  };
  const auto forward = [&](int one) {
    received_ = input_of(one);
    return one < passes.count() ? passes.forward(one) : ConstView();
  };
  if (pass == 0) {
    for (int one = 0; one <= ahead; ++one) {
      exchange(own - 1, {}, input_of(one));
      if (one < ahead) exchange(own + 1, forward(one), {});
    }
  }
  const View output_gradient = inbox(passes_in_flight(), own + 1, passes.samples_of(pass));
  exchange(own + 1, forward(pass + ahead), output_gradient);

  // One process adds a parameter's later uses first, and so does this, for each micro-batch.
  const auto gradient_of = [&](const Relayed& one) {
    return arrangement.parameters[Weights::index_of(*one.parameter)].gradient_in(gradient).value_or(
        View());
  };
  for (const Relayed& one : relayed_) {
    if (!one.with_next) continue;
    pipeline_.recv(gradient_of(one), own + 1);
    Weights::tape_of(passes.context_of(pass)).parameters().add_to_earlier_term(*one.parameter);
  }
  const ConstView input_gradient = passes.backward(pass, output_gradient);
  exchange(own - 1, input_gradient, input_of(pass + ahead + 1));
  for (const Relayed& one : relayed_) {
    if (one.with_previous) pipeline_.send(gradient_of(one), own - 1);
  }
}

// One forward pass.

void Stage::begin(Tape& tape) {
  next_call_ = 0;
  input_.reset();
  output_.reset();
  tape.skip(!is_first());
}

nn::Value Stage::call(Tape& tape, const nn::Layer& block, const nn::Value& input) {
  const int index = next_call_++;
  if (pipeline_.size() > 1) {
    const std::vector<Outline::Call>& calls = now_->outline.calls;
    if (index >= std::ssize(calls) || calls[index].block != &block) refuse_other_blocks();
    if (!is_first() && index == now_->firsts[pipeline_.rank()]) {
      // The outer Module may use this Value again, as in `x + block(x)`.
      tape.slots_[tape.index_of(input)].value = {tape.arena(), received_};
      input_ = input;
      tape.skip(false);
    }
    if (index == now_->firsts[pipeline_.rank() + 1]) {
      output_ = input;
      tape.skip(true);
    }
  }
  if (!tape.skips_)
    return inner != nullptr ? inner->call(tape, block, input) : tape.run_block(block, input);
  const Outline::Call& skipped = now_->outline.calls[index];
  for (const nn::Layer* layer : skipped.draws) tape.random_for_operation(layer);
  if (skipped.returns_input) return input;
  const Outline::Array& output = skipped.output;
  return tape.stand_in(output.shape_for(tape.samples()), output.dtype, output.has_samples,
                       output.needs_gradient);
}

void Stage::end(Tape& tape, nn::Value& input, nn::Value& output) {
  if (pipeline_.size() > 1 && next_call_ < std::ssize(now_->outline.calls)) refuse_other_blocks();
  tape.skip(false);
  if (input_) input = *input_;
  if (output_) output = *output_;
  input_.reset();
  output_.reset();
}

}  // namespace lockstep::detail
