#include <algorithm>

#include <lockstep/nn/context.h>
#include <lockstep/nn/layer.h>

#include "tensor/operands.h"

namespace lockstep::nn {

using detail::bad_argument;

void Context::reset() {
  kept_.clear();
  blocks_used_ = 0;
  saved_.clear();
  has_gradient_.clear();
  awaits_backward_of_ = nullptr;
}

// Passes ask for memory in the same order, so the n-th request reuses the n-th block.
View Context::allocate(const Shape& shape) {
  if (blocks_used_ == blocks_.size()) blocks_.emplace_back();
  Tensor& block = blocks_[blocks_used_++];
  if (block.elements() < shape.elements() || block.device() != device_) {
    block = Tensor::empty({shape.elements()}, device_);
  }
  return block.slice(0, 0, shape.elements()).reshape(shape);
}

ConstView Context::restore() {
  if (saved_.empty()) bad_argument("a layer's backward restores more than its forward saved");
  const ConstView view = saved_.back();
  saved_.pop_back();
  return view;
}

bool Context::owns(const ConstView& view) const {
  const auto holds = [&](const Tensor& tensor) { return detail::share_memory(tensor, view); };
  return std::ranges::any_of(blocks_, holds) || std::ranges::any_of(kept_, holds);
}

View Context::uniform(const Layer& layer, const Shape& shape) {
  // All such layers would draw the same numbers.
  if (!layer.index_ && pass_.training) {
    bad_argument(
        "a layer that draws random numbers, such as a Dropout, is in no Model. A layer that holds "
        "another must register it with add_child");
  }
  const RandomStream random{pass_.seed, RandomUse::layer, static_cast<std::uint64_t>(pass_.step),
                            layer.index_.value_or(0)};
  return random.uniform(allocate(shape), pass_.first_sample * shape.without(0).elements());
}

void Context::done_with(const Layer& child) {
  if (has_gradient_.empty() || child.first_weight_ >= final_from_ ||
      child.end_weight_ < final_from_)
    return;
  // A layer further back may still write it, as with tied weights.
  for (const Parameter* parameter : *parameters_) {
    if (parameter->offset_ >= child.first_weight_ && !has_gradient_[parameter->index_]) return;
  }
  final_from_ = child.first_weight_;
  if (progress_ != nullptr) (*progress_)(final_from_);
}

View Context::gradient(const Parameter& parameter) {
  if (parameter.index_ >= has_gradient_.size() || (*parameters_)[parameter.index_] != &parameter) {
    bad_argument("the gradient of \"{}\" exists only in its model's backward pass",
                 parameter.name());
  }
  if (has_gradient_[parameter.index_]) {
    bad_argument(
        "the gradient of \"{}\" was asked for twice; a layer can be used only once in a pass",
        parameter.name());
  }
  has_gradient_[parameter.index_] = true;
  return parameter.within(gradient_);
}

}  // namespace lockstep::nn
