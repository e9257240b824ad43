#include <algorithm>

#include <lockstep/nn/layer.h>

#include "base/errors.h"
#include "base/sum_tree.h"

namespace lockstep::nn {
namespace {

using detail::bad_argument;

bool starts_in(const Tensor& block, const ConstView& view) {
  const std::less<const void*> is_before;
  return !is_before(view.data(), block.data()) &&
         is_before(view.data(), block.data() + block.elements());
}

/// Adds each row of `x` to the row that its index names, in its micro-batch's term.
///
/// Two rows may have the same index, and must then be added in order. So each row of a term has one
/// owner, which goes through the whole micro-batch and picks out what is its own.
struct AddRows {
  const std::int64_t* indices;
  const float* x;
  std::int64_t width;
  std::int64_t term_rows;
  std::int64_t owners;  ///< For each micro-batch. It is a power of 2.
  std::array<float*, Pass::most_micro_batches> terms{};
  std::array<std::int64_t, Pass::most_micro_batches + 1> firsts{};

  LOCKSTEP_FORMULA void operator()(std::int64_t owner, std::int64_t begin, std::int64_t end) const {
    const std::int64_t micro_batch = owner / owners;
    float* const term = terms[micro_batch];
    for (std::int64_t i = firsts[micro_batch]; i < firsts[micro_batch + 1]; ++i) {
      const std::int64_t index = indices[i];
      // On a GPU, the forward pass reports a bad index only later.
      if (((index ^ owner) & (owners - 1)) != 0 || index < 0 || index >= term_rows) continue;
      for (std::int64_t j = begin; j < end; ++j) term[(index * width) + j] += x[(i * width) + j];
    }
  }
};

template <class Terms>
void add_by_tree(const Terms& terms, const Range& node) {
  if (node.size() == 1) return;
  const auto [left, right] = detail::halves(node);
  add_by_tree(terms, left);
  add_by_tree(terms, right);
  terms.of(left.begin) += terms.of(right.begin);
}

}  // namespace

ConstView AttentionCache::extend(const Layer& layer, const ConstView& latest) {
  const std::int64_t end = length_ + latest.shape()[1];
  if (end > capacity_) bad_argument("a cache for {} tokens cannot hold {}", capacity_, end);
  Tensor& all = by_layer_[&layer];
  if (const Shape shape = latest.shape().with(1, capacity_); all.shape() != shape) {
    if (length_ > 0) bad_argument("this cache holds other sequences, or another model's; clear it");
    all = Tensor::empty(shape, latest.device());
  }
  copy(latest, all.slice(1, length_, end));
  return all.slice(1, 0, end);
}

MicroBatchRows::MicroBatchRows(const Pass& pass, std::int64_t rows)
    : ends_{rows}, count_(std::max<std::int64_t>(std::ssize(pass.micro_batch_ends), 1)) {
  if (count_ == 1) return;
  const std::int64_t samples = pass.micro_batch_ends.back();
  const std::int64_t rows_each = rows / std::max<std::int64_t>(samples, 1);
  if (rows_each * samples != rows) {
    bad_argument("a sum over {} samples needs equally many rows for each, but has {} in all",
                 samples, rows);
  }
  for (std::int64_t i = 0; i < count_; ++i) ends_.at(i) = pass.micro_batch_ends[i] * rows_each;
}

void Context::reset() {
  pass_.micro_batch_ends = {};
  kept_.clear();
  blocks_used_ = 0;
  live_.clear();
  free_.clear();
  terms_.clear();
  saved_.clear();
  has_gradient_.clear();
  awaits_backward_of_ = nullptr;
}

// Passes ask for memory in the same order, so a request gets the block that it got last time. The
// block that was released last is preferred, since it is still in the processor's cache.
View Context::allocate(const Shape& shape) {
  const auto fits = [&](std::size_t index) { return blocks_[index].elements == shape.elements(); };
  if (const auto found = std::find_if(free_.rbegin(), free_.rend(), fits); found != free_.rend()) {
    live_.push_back(*found);
    free_.erase(std::next(found).base());
  } else {
    if (blocks_used_ == blocks_.size()) blocks_.emplace_back();
    live_.push_back(blocks_used_++);
  }
  Block& block = blocks_[live_.back()];
  block.elements = shape.elements();
  block.is_saved = false;
  if (block.memory.elements() < shape.elements() || block.memory.device() != device_) {
    block.memory = {};  // So that the two are never held together.
    block.memory = Tensor::empty({shape.elements()}, device_);
  }
  return block.memory.slice(0, 0, shape.elements()).reshape(shape);
}

void Context::keep_block_of(const ConstView& view) {
  for (const std::size_t index : live_) {
    if (starts_in(blocks_[index].memory, view)) blocks_[index].is_saved = true;
  }
}

/// Releases the blocks from `live_[first_live]` on, so that `allocate` can use them again. It keeps
/// those that are saved, and the one that holds `but`.
void Context::release_blocks(std::size_t first_live, const ConstView& but) {
  if (!releases_) return;
  std::size_t kept = first_live;
  for (const std::size_t index : std::span(live_).subspan(first_live)) {
    if (blocks_[index].is_saved) continue;
    if (starts_in(blocks_[index].memory, but)) {
      live_[kept++] = index;
    } else {
      free_.push_back(index);
    }
  }
  live_.resize(kept);
}

void Context::save(const LastingView& view) {
  saved_.push_back(view);
  if (releases_ && !pass_.forward_only) keep_block_of(view);
}

ConstView Context::restore() {
  if (saved_.empty()) bad_argument("a layer's backward restores more than its forward saved");
  const ConstView view = saved_.back();
  saved_.pop_back();
  return view;
}

bool Context::owns(const ConstView& view) const {
  const auto holds = [&](const Tensor& tensor) { return share_memory(tensor, view); };
  return std::ranges::any_of(blocks_, holds, &Block::memory) || std::ranges::any_of(kept_, holds);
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
  return matmul(a, b, out, {.any_order = pass_.any_order});
}

View Context::sum_outer_products(const ConstView& a, const ConstView& b, const View& out) const {
  const MicroBatchRows rows(pass_, a.shape()[0]);
  if (rows.count() == 1) return multiply(a.transpose(), b, out);
  return matmul(a.transpose(), b, out, {.ends = rows.ends()});
}

// The sum is a product with a row of ones, so that only one kernel has to know the sum tree.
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
  for (const Block& block : blocks_) total += block.memory.elements() * sizeof(float);
  for (const Tensor& tensor : kept_) total += tensor.elements() * size_of(tensor.dtype());
  return total;
}

void Context::done_with(const Layer& child) {
  if (has_gradient_.empty() || child.first_weight_ >= final_from_ ||
      child.end_weight_ < final_from_)
    return;
  // A layer further back may still write it, as with tied weights.
  for (const Parameter* parameter : *parameters_) {
    if (parameter->offset_ >= child.first_weight_ &&
        (!has_gradient_[parameter->index_] || parameter->is_shared_))
      return;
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
        "the gradient of \"{}\" was asked for twice; a layer can be used only once in a pass, and "
        "tied weights need Layer::share",
        parameter.name());
  }
  has_gradient_[parameter.index_] = true;
  return parameter.within(gradient_);
}

// The rest of this file is about the gradient of a parameter that several layers share.
//
// A micro-batch's gradient is the sum of the layers' terms, and the sum tree adds the micro-batches
// after that. The other order would give bits that depend on how many micro-batches share a pass.
// So each micro-batch's gradient is kept apart until the backward pass ends.

/// Also returns whether the terms are new, in which case they hold nothing yet.
std::pair<Context::Terms, bool> Context::terms_of(const Parameter& parameter) {
  const auto found = std::ranges::find(terms_, &parameter, &Terms::parameter);
  if (found != terms_.end()) return {*found, false};
  const View others =
      allocate(parameter.shape().with_leading(MicroBatchRows(pass_, 0).count() - 1));
  keep_block_of(others);
  return {terms_.emplace_back(Terms{&parameter, gradient(parameter), others}), true};
}

void Context::add_outer_products(const Parameter& parameter, const ConstView& a,
                                 const ConstView& b) {
  if (!parameter.is_shared()) {
    sum_outer_products(a, b, gradient(parameter));
    return;
  }
  const auto [terms, are_new] = terms_of(parameter);
  const View spare = are_new ? View() : allocate(parameter.shape());
  const MicroBatchRows rows(pass_, a.shape()[0]);
  for (std::int64_t i = 0; i < rows.count(); ++i) {
    multiply(rows.of(a, i).transpose(), rows.of(b, i), are_new ? terms.of(i) : spare);
    if (!are_new) terms.of(i) += spare;
  }
}

void Context::add_rows(const Parameter& parameter, const ConstView& indices, const ConstView& x) {
  const Shape& shape = parameter.shape();
  if (!parameter.is_shared() || shape.axes() != 2 || x.shape() != shape.with(0, x.shape()[0])) {
    bad_argument("add_rows needs a shared parameter [m, n] and rows [rows, n], not {}{} and {}",
                 parameter.is_shared() ? "" : "an unshared ", to_string(shape),
                 to_string(x.shape()));
  }
  check_indices(indices, x.shape()[0], shape[0], "row");
  check_same_device(indices, x);
  const auto [terms, are_new] = terms_of(parameter);
  const MicroBatchRows rows(pass_, x.shape()[0]);
  if (are_new) {
    fill(terms.first, 0);
    fill(terms.others, 0);
  }
  // A GPU needs many threads. The CPU is quickest if it goes through the rows once.
  AddRows add{ConstBuffer(indices).data<std::int64_t>(), elements_of(x), shape[1], shape[0],
              x.device() == Device::cuda ? 64 : 1};
  for (std::int64_t i = 0; i < rows.count(); ++i) {
    add.terms.at(i) = terms.of(i).data<float>();
    add.firsts.at(i + 1) = rows.ends()[i];
  }
  for_each_span(x.device(), rows.count() * add.owners, shape[1], add);
}

void Context::add_up_terms() {
  for (const Terms& terms : terms_) add_by_tree(terms, {0, terms.others.shape()[0] + 1});
  terms_.clear();
}

}  // namespace lockstep::nn
