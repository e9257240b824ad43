// A tree of layers and their parameters, and the Model that runs it.
#include <algorithm>
#include <atomic>

#include <fmt/ranges.h>

#include <lockstep/nn/model.h>

#include "nn/common.h"
#include "nn/tape/tape.h"

namespace lockstep::nn {
namespace {

using detail::bad_argument;

void check_micro_batches(const Model& model, std::span<const std::int64_t> ends,
                         const ConstView& input) {
  if (ends.size() > 1 && !model.takes_many_micro_batches())
    bad_argument(
        "this model takes only one micro-batch in a pass, since its outermost layer does, or one "
        "that communicates");
  if (ends.size() > Pass::most_micro_batches || ends.front() < 0 || !std::ranges::is_sorted(ends) ||
      ends.back() != input.shape()[0]) {
    bad_argument(
        "micro_batch_ends must be at most {} numbers that rise to the input's {} rows, not {}",
        Pass::most_micro_batches, input.shape()[0], fmt::join(ends, ", "));
  }
}

}  // namespace

Initializer init::constant(float value) {
  return [value](const View& out, const RandomStream&) { fill(out, value); };
}

Initializer init::uniform(float low, float high) {
  return [low, high](const View& out, const RandomStream& random) {
    random.uniform(out) *= high - low;
    out += low;
  };
}

Initializer init::normal(float mean, float deviation) {
  if (deviation == 0) return constant(mean);
  return [mean, deviation](const View& out, const RandomStream& random) {
    random.normal(out) *= deviation;
    out += mean;
  };
}

ConstView Parameter::value() const {
  if (value_) return *value_;
  bad_argument(
      "the parameter \"{}\" has no value, because its layer is in no Model. A layer that holds "
      "another must register it with add_child",
      name_);
}

double Layer::count_weights() const {
  double count = 0;
  for (const auto& parameter : parameters_)
    count += static_cast<double>(parameter->shape().elements());
  for (const auto& [name, child] : children_) count += child->count_weights();
  return count;
}

bool Layer::is_slow() const {
  const auto child_is_slow = [](const auto& named) { return named.second->is_slow(); };
  return as_module() == nullptr &&
         (!takes_many_micro_batches() || std::ranges::any_of(children_, child_is_slow));
}

const Parameter& Layer::add_parameter(std::string name, const Shape& shape,
                                      Initializer initializer) {
  return *parameters_.emplace_back(
      std::unique_ptr<Parameter>(new Parameter(std::move(name), shape, std::move(initializer))));
}

const Layer& Layer::add_child(std::string name, std::unique_ptr<Layer> child) {
  if (!child) bad_argument("layer \"{}\" is a null pointer", name);
  return *children_.emplace_back(std::move(name), std::move(child)).second;
}

Model::Model(std::unique_ptr<Layer> root, std::uint64_t seed, Device device)
    : root_(std::move(root)) {
  if (!root_) bad_argument("a model's layer is a null pointer");
  std::vector<Parameter*> found;
  std::vector<const Parameter*> shared;
  enrol(*root_, "", found, shared);
  for (const Parameter* parameter : shared) {
    const auto own = std::ranges::find(found, parameter);
    if (own == found.end()) bad_argument("a layer shares a parameter that is not in its model");
    (*own)->is_shared_ = true;
  }

  weights_ = Tensor::zeros({length_});
  for (const Parameter* parameter : found) {
    parameter->initializer_(parameter->within(weights()),
                            {seed, RandomUse::weights, 0, parameter->index_});
  }
  if (device != Device::cpu) weights_ = weights_.to(device);
  for (Parameter* parameter : found) parameter->value_ = parameter->within(weights());
}

void Model::enrol(Layer& layer, const std::string& prefix, std::vector<Parameter*>& found,
                  std::vector<const Parameter*>& shared) {
  layer.index_ = layers_++;
  communicates_ = communicates_ || layer.communicates();
  if (layer.is_slow() && (layer.communicates() || &layer == root_.get()))
    takes_many_micro_batches_ = false;
  layer.first_weight_ = length_;
  for (const auto& parameter : layer.parameters_) {
    parameter->name_.insert(0, prefix);
    if (std::ranges::count(parameters_, parameter->name_, &Parameter::name) > 0)
      bad_argument("two parameters are named \"{}\"", parameter->name_);
    parameter->index_ = parameters_.size();
    parameter->offset_ = length_;
    length_ += parameter->shape_.elements();
    parameters_.push_back(found.emplace_back(parameter.get()));
  }
  shared.insert(shared.end(), layer.shared_.begin(), layer.shared_.end());
  for (const auto& [name, child] : layer.children_)
    enrol(*child, name.empty() ? prefix : prefix + name + ".", found, shared);
  layer.end_weight_ = length_;
}

const Parameter& Model::parameter(std::string_view name) const {
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  if (found == parameters_.end()) bad_argument("the model has no parameter named \"{}\"", name);
  return **found;
}

ConstView Model::forward(const LastingView& input, Context& context, const Pass& pass) const {
  if (context.tape_->arena().owns(input))
    bad_argument(
        "this input lies in the Context that its pass would overwrite; use another Context, or "
        "clone it");
  if (input.device() != device()) {
    bad_argument("the model is on {}, but its input is on {}; move that with to()",
                 to_string(device()), to_string(input.device()));
  }
  if (!pass.micro_batch_ends.empty()) check_micro_batches(*this, pass.micro_batch_ends, input);
  Pass given = pass;  // It may be the Context's own, which a new pass changes.
  if (given.step == Pass::next_step)
    given.step = given.training ? std::atomic_ref(counted_steps_)++ : 0;
  if (given.cache != nullptr) {
    given.forward_only = true;
    given.cache->calls_ = 0;
  }
  const ConstView output = context.tape_->forward(*root_, parameters_, input, given, context);
  if (given.cache != nullptr) given.cache->length_ += input.shape()[1];
  return output;
}

void Model::backward(const ConstView& output_gradient, Context& context, const View& gradient,
                     const BackwardProgress& progress) const {
  run_backward(output_gradient, context, gradient, progress, false);
}

ConstView Model::backward_to_input(const ConstView& output_gradient, Context& context,
                                   const View& gradient) const {
  return run_backward(output_gradient, context, gradient, {}, true);
}

ConstView Model::run_backward(const ConstView& output_gradient, Context& context,
                              const View& gradient, const BackwardProgress& progress,
                              bool wants_input) const {
  check_gradient("the array of weights", weights_.shape(), gradient);
  return context.tape_->backward(*root_, output_gradient, gradient, progress, wants_input, context);
}

Value Layer::operator()(const Value& input) const {
  return detail::Tape::current().call(*this, input);
}

LastingView Module::forward(const ConstView& input, Context& context) const {
  return context.tape_->forward_stretch(*this, this, input, context);
}

LastingView Module::backward(const ConstView& output_gradient, Context& context) const {
  return context.tape_->backward_stretch(output_gradient, true, context);
}

void Module::backward_parameters(const ConstView& output_gradient, Context& context) const {
  context.tape_->backward_stretch(output_gradient, false, context);
}

bool Module::is_training() { return detail::Tape::current().pass().training; }

}  // namespace lockstep::nn
