#include <algorithm>

#include <lockstep/nn/context.h>
#include <lockstep/nn/layer.h>

#include "tensor/matmul.h"
#include "tensor/operands.h"

namespace lockstep::nn {

using detail::bad_argument;

void Context::reset() {
  pass_.micro_batch_ends = {};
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

View Context::multiply(const ConstView& a, const ConstView& b, const View& out) const {
  return pass_.any_order ? detail::matmul_in_any_order(a, b, out) : matmul(a, b, out);
}

View Context::sum_outer_products(const ConstView& a, const ConstView& b, const View& out) const {
  const std::span<const std::int64_t> samples = pass_.micro_batch_ends;
  if (samples.size() <= 1) return multiply(a.transpose(), b, out);
  const std::int64_t rows_each = a.shape()[0] / std::max<std::int64_t>(samples.back(), 1);
  if (rows_each * samples.back() != a.shape()[0]) {
    bad_argument("a sum over {} samples needs equally many rows for each, but has {} in all",
                 samples.back(), a.shape()[0]);
  }
  static_assert(Pass::most_micro_batches == detail::Product::most_parts);
  std::array<std::int64_t, Pass::most_micro_batches> ends{};
  for (std::size_t i = 0; i < samples.size(); ++i) ends.at(i) = samples[i] * rows_each;
  return detail::matmul_in_parts(a.transpose(), b, std::span(ends).first(samples.size()), out);
}

// A product with ones, so that one kernel knows the tree.
View Context::sum_rows(const ConstView& x, const View& out) {
  if (x.shape().axes() != 2 || out.shape() != Shape{x.shape()[1]}) {
    bad_argument("sum_rows needs shapes [rows, n] and [n], but got {} and {}", to_string(x.shape()),
                 to_string(out.shape()));
  }
  if (pass_.any_order && pass_.micro_batch_ends.size() <= 1) return sum(x, 0, out);
  if (one_.elements() == 0 || one_.device() != out.device()) one_ = Tensor::ones({}, out.device());
  sum_outer_products(one_.view().broadcast_to({x.shape()[0], 1}), x,
                     out.reshape({1, x.shape()[1]}));
  return out;
}

std::size_t Context::bytes() const {
  std::size_t total = 0;
  for (const std::vector<Tensor>* tensors : {&blocks_, &kept_}) {
    for (const Tensor& tensor : *tensors) total += tensor.elements() * size_of(tensor.dtype());
  }
  return total;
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
