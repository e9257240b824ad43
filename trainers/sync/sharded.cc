// Each member adds up one slice of the gradient and updates those weights, and all then gather the
// weights. As much moves as in an all-reduce, but a member has only 1/n of the optimiser's state
// and does 1/n of its work.

#include <lockstep/tensor/ops.h>

#include "trainers/sync/strategy.h"
#include "trainers/sync/sums.h"

namespace lockstep::detail {
namespace {

class Sharded : public Strategy {
 public:
  explicit Sharded(const SyncPlan& plan)
      : Strategy(plan), extras_(Tensor::empty({plan.extras}, plan.device)) {
    const int size = plan.group.size();
    std::vector<Range> extras;
    std::vector<Range> blocks;
    for (const Range& slice : cut_into_slices(plan.whole(), size)) {
      const Range shard = shards_.emplace_back(clamp(slice, {0, plan.length}));
      blocks.push_back({blocks_in(shard.begin), blocks_in(shard.end)});
      extras.push_back(
          clamp({slice.begin - plan.length, slice.end - plan.length}, {0, plan.extras}));
    }
    const Range own = extras[plan.group.rank()];
    own_extras_ = part_of(total(), {plan.length + own.begin, plan.length + own.end});
    everyones_extras_ = parts_of(extras_, extras);
    everyones_block_norms_ = parts_of(block_norms_, blocks);
    if (plan.order == SumOrder::fixed) {
      slice_sum_.emplace(plan, local_, plan.whole());
    } else {
      reduced_ = Tensor::empty({slice_length(plan.whole(), size)}, plan.device);
    }
  }

  Range owned() const override { return shards_[plan_.group.rank()]; }

  Sums sum(const Compute& compute) override {
    local_.compute(compute);
    if (slice_sum_) {
      slice_sum_->exchange();
      slice_sum_->add_up();
    } else {
      const View padded = local_.padded_slot(0);
      plan_.group.reduce_scatter(padded, reduced_);
      const std::int64_t first = plan_.group.rank() * reduced_.elements();
      copy(reduced_, padded.slice(0, first, first + reduced_.elements()));
    }
    if (plan_.extras > 0) plan_.group.all_gatherv(own_extras_, everyones_extras_);
    return {part_of(total(), owned()), extras_};
  }

  void share_weights(const Buffer& weights) override {
    Strategy::share_weights(weights);
    // Kept, since making a list allocates.
    if (weights.data() != weights_ || everyones_weights_.list() == nullptr) {
      weights_ = weights.data();
      everyones_weights_ = parts_of(View::of(weights.slice(0, plan_.length)), shards_);
    }
    all_gather_in_place(everyones_weights_);
  }

 private:
  void gather_block_norms() override { all_gather_in_place(everyones_block_norms_); }

  void all_gather_in_place(const Parts& parts) const {
    plan_.group.all_gatherv(parts.part(plan_.group.rank(), plan_.group.size()), parts);
  }

  std::vector<Range> shards_;
  std::optional<SliceSum> slice_sum_;
  Tensor reduced_;  ///< For any order, since a reduce-scatter does not work in place.
  Tensor extras_;
  View own_extras_;
  Parts everyones_extras_;
  Parts everyones_block_norms_;
  Parts everyones_weights_;
  const void* weights_ = nullptr;
};

}  // namespace

std::unique_ptr<GradientSync> make_sharded(const SyncPlan& plan) {
  return std::make_unique<Sharded>(plan);
}

}  // namespace lockstep::detail
