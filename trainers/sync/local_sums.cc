#include <utility>

#include <lockstep/tensor/ops.h>

#include "trainers/sync/sums.h"

namespace lockstep::detail {

LocalSums::LocalSums(const SyncPlan& plan, const Slots& slots)
    : length_(plan.whole().end),
      nodes_(plan.nodes_of(plan.group.rank())),
      slots_(slots.padded(plan.group.rank()).slice(1, 0, length_)),
      sends_zeros_(nodes_.empty() && plan.order == SumOrder::any) {}

void LocalSums::plan_calls_of(int most_micro_batches) {
  if (std::exchange(most_micro_batches_, most_micro_batches) == most_micro_batches) return;
  steps_.clear();
  for (int i = 0; i < std::ssize(nodes_); ++i) plan_steps(nodes_[i], slots_.select(0, i), 0);
}

void LocalSums::plan_steps(const Range& node, const View& out, std::size_t depth) {
  if (node.size() <= most_micro_batches_) {
    steps_.push_back({node, out});
  } else if (node.size() == 4 && most_micro_batches_ == 1) {
    const std::vector terms{out, spare(depth), spare(depth + 1), spare(depth + 2)};
    for (int i = 0; i < 4; ++i) steps_.push_back({{node.begin + i, node.begin + i + 1}, terms[i]});
    steps_.back().additions.push_back({out, terms});
  } else {
    const auto [left, right] = halves(node);
    plan_steps(left, out, depth);
    plan_steps(right, spare(depth), depth + 1);
    steps_.back().additions.push_back({out, {out, spare(depth)}});
  }
}

View LocalSums::spare(std::size_t index) {
  while (spares_.size() <= index) spares_.push_back(Tensor::empty({length_}, slots_.device()));
  return spares_[index];
}

void LocalSums::compute(const GradientSync::ComputeMany& compute) {
  if (sends_zeros_) fill(slots_, 0);
  for (const Step& step : steps_) {
    current_ = &step;
    added_from_ = length_;
    try {
      compute(step.node, step.out);
    } catch (...) {
      current_ = nullptr;
      throw;
    }
    done_from(0);
  }
  current_ = nullptr;
}

std::int64_t LocalSums::done_from(std::int64_t first) {
  if (first < added_from_) {
    for (const Addition& addition : current_->additions) addition.run({first, added_from_});
    added_from_ = first;
  }
  return current_ == &steps_.back() ? added_from_ : length_;
}

}  // namespace lockstep::detail
