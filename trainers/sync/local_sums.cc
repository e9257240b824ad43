#include <algorithm>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "trainers/sync/sums.h"

namespace lockstep::detail {

LocalSums::LocalSums(const SyncPlan& plan) : length_(plan.whole().end) {
  const std::vector<Range> nodes = plan.nodes_of(plan.group.rank());
  nodes_ = std::ssize(nodes);
  sends_zeros_ = nodes.empty() && plan.order == SumOrder::any;
  // Whole blocks, so every slot is aligned alike and no library can round by where one lies.
  const int size = plan.group.size();
  slots_ = Tensor::zeros(
      {std::max<std::int64_t>(nodes_, 1), size * slice_length(plan.whole(), size)}, plan.device);
  for (std::int64_t i = 0; i < nodes_; ++i) plan_steps(nodes[i], slot(i), 0);
}

void LocalSums::plan_steps(const Range& node, const View& out, std::size_t depth) {
  if (node.size() == 1) {
    steps_.push_back({static_cast<int>(node.begin), out});
  } else if (node.size() == 4) {
    const std::vector terms{out, spare(depth), spare(depth + 1), spare(depth + 2)};
    for (int i = 0; i < 4; ++i) steps_.push_back({static_cast<int>(node.begin) + i, terms[i]});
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

void LocalSums::compute(const GradientSync::Compute& compute) {
  if (sends_zeros_) fill(slot(0), 0);
  for (const Step& step : steps_) {
    current_ = &step;
    added_from_ = length_;
    try {
      compute(step.micro_batch, step.out);
    } catch (...) {
      current_ = nullptr;
      throw;
    }
    done_from(0);
  }
  current_ = nullptr;
}

std::int64_t LocalSums::done_from(std::int64_t first) {
  if (current_ == nullptr)
    bad_argument("done_from can be called only while a micro-batch is computed");
  if (first < 0 || first > length_)
    bad_argument("done_from({}) is outside the {} elements", first, length_);
  if (first < added_from_) {
    for (const Addition& addition : current_->additions) addition.run({first, added_from_});
    added_from_ = first;
  }
  return current_ == &steps_.back() ? added_from_ : length_;
}

}  // namespace lockstep::detail
