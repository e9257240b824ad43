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
  explicit Sharded(const SyncPlan& plan) : Strategy(plan) {
    std::vector<Range> blocks;
    for (const Range& slice : cut_into_slices(plan.whole(), plan.group.size())) {
      const Range shard = shards_.emplace_back(clamp(slice, {0, plan.length}));
      blocks.push_back({blocks_in(shard.begin), blocks_in(shard.end)});
    }
    everyones_block_norms_ = parts_of(block_norms_, blocks);
  }

  Range owned() const override { return shards_[plan_.group.rank()]; }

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
  void prepare() override {
    const int size = plan_.group.size();
    std::vector<Range> slices = cut_into_slices(plan_.whole(), size);
    for (Range& slice : slices) slice = clamp(slice, extras());
    gather_of_extras_ = std::make_unique<SliceGather>(plan_, *slots_, slices);
    if (plan_.order == SumOrder::fixed) {
      slice_sum_.emplace(plan_, *slots_, plan_.whole());
    } else {
      reduced_ = Tensor::empty({slice_length(plan_.whole(), size)}, plan_.device);
    }
  }

  void add_up(const ComputeMany& compute) override {
    local_->compute(compute);
    if (slice_sum_) {
      slice_sum_->exchange();
      slice_sum_->add_up();
    } else {
      const View padded = slots_->padded(plan_.group.rank()).select(0, 0);
      plan_.group.reduce_scatter(padded, reduced_);
      const std::int64_t first = plan_.group.rank() * reduced_.elements();
      copy(reduced_, padded.slice(0, first, first + reduced_.elements()));
    }
    gather_of_extras_->run();
  }

  void gather_block_norms() override { all_gather_in_place(everyones_block_norms_); }

  void all_gather_in_place(const Parts& parts) const {
    plan_.group.all_gatherv(parts.part(plan_.group.rank(), plan_.group.size()), parts);
  }

  std::vector<Range> shards_;
  std::optional<SliceSum> slice_sum_;
  Tensor reduced_;  ///< For any order, since a reduce-scatter does not work in place.
  std::unique_ptr<SliceGather> gather_of_extras_;
  Parts everyones_block_norms_;
  Parts everyones_weights_;
  const void* weights_ = nullptr;
};

}  // namespace

std::unique_ptr<GradientSync> make_sharded(const SyncPlan& plan) {
  return std::make_unique<Sharded>(plan);
}

}  // namespace lockstep::detail
