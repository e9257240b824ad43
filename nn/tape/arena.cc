#include "nn/tape/arena.h"

#include <algorithm>

#include <lockstep/tensor/ops.h>

namespace lockstep::detail {

Held::Held(Arena& arena, const ConstView& view) : view_(view) {
  const auto found = arena.by_end_.upper_bound(view.data());
  if (view.elements() == 0 || found == arena.by_end_.end()) return;
  Arena::Block& block = arena.blocks_[found->second];
  if (std::less<const void*>()(view.data(), block.memory.data())) return;
  arena_ = &arena;
  block_ = found->second;
  ++block.holders;
}

Held& Held::operator=(Held&& other) noexcept {
  let_go();
  view_ = other.view_;
  arena_ = std::exchange(other.arena_, nullptr);
  block_ = other.block_;
  return *this;
}

void Held::let_go() noexcept {
  if (arena_ != nullptr && --arena_->blocks_[block_].holders == 0) arena_->free_.push_back(block_);
  arena_ = nullptr;
}

bool Held::is_only_holder() const {
  return arena_ != nullptr && arena_->blocks_[block_].holders == 1;
}

void Arena::reset(Device device) {
  device_ = device;
  temporaries_.clear();
  kept_.clear();
  free_.clear();
  blocks_used_ = 0;
}

// Passes ask for memory in the same order, so a request gets the block that it got last time. The
// block that was let go last is preferred, since it is still in the processor's cache.
std::size_t Arena::take_block(std::int64_t elements) {
  const auto fits = [&](std::size_t index) { return blocks_[index].elements == elements; };
  if (const auto found = std::find_if(free_.rbegin(), free_.rend(), fits); found != free_.rend()) {
    const std::size_t index = *found;
    free_.erase(std::next(found).base());
    return index;
  }
  if (blocks_used_ == blocks_.size()) {
    blocks_.emplace_back();
    free_.reserve(blocks_.capacity());  // So that letting go cannot fail.
  }
  Block& block = blocks_[blocks_used_];
  if (block.memory.elements() < elements || block.memory.device() != device_) {
    by_end_.erase(block.memory.data() + block.memory.elements());
    block.memory = {};  // So that the two are never held together.
    block.memory = Tensor::empty({elements}, device_);
    by_end_[block.memory.data() + elements] = blocks_used_;
  }
  block.elements = elements;
  return blocks_used_++;
}

View Arena::allocate(const Shape& shape, DType dtype) {
  const auto floats = static_cast<std::int64_t>(((shape.elements() * size_of(dtype)) + 3) / 4);
  float* const data = floats == 0 ? nullptr : blocks_[take_block(floats)].memory.data();
  const View view(data, dtype, Layout(shape), device_);
  temporaries_.emplace_back(*this, view);
  return view;
}

ConstView Arena::packed(const ConstView& x) {
  return x.packed() ? x : copy(x, allocate(x.shape(), x.dtype()));
}

Held Arena::take_temporary() {
  Held last = std::move(temporaries_.back());
  temporaries_.pop_back();
  return last;
}

bool Arena::owns(const ConstView& view) const {
  const auto holds = [&](const Tensor& tensor) { return share_memory(tensor, view); };
  return std::ranges::any_of(blocks_, holds, &Block::memory) || std::ranges::any_of(kept_, holds);
}

std::size_t Arena::bytes() const {
  std::size_t total = 0;
  for (const Block& block : blocks_) total += block.memory.elements() * sizeof(float);
  for (const Tensor& tensor : kept_) total += tensor.elements() * size_of(tensor.dtype());
  return total;
}

}  // namespace lockstep::detail
