// Each member adds up one slice of the gradient and updates those weights, and all then gather the
// weights. As much moves as in an all-reduce, but a member has only 1/n of the optimiser's state
// and does 1/n of its work.
#include <algorithm>

#include <lockstep/tensor/ops.h>

#include "trainers/sync/strategy.h"

namespace lockstep::detail {
namespace {

class Sharded : public Strategy {
 public:
  Sharded(const Group& group, std::int64_t length, const SyncOptions& options)
      : Strategy(group, length, options), shards_(slices_within({0, length})) {
    std::vector<Range> blocks;
    blocks.reserve(shards_.size());
    for (const Range& shard : shards_)
      blocks.push_back({blocks_in(shard.begin), blocks_in(shard.end)});
    everyones_block_norms_ = parts_of(block_norms_, blocks);
  }

  Range owned() const override { return shards_[group_.rank()]; }

  void share_weights(const Buffer& weights) override {
    Strategy::share_weights(weights);
    // The list is kept, since making one allocates.
    if (weights.data() != weights_ || everyones_weights_.list() == nullptr) {
      weights_ = weights.data();
      everyones_weights_ = parts_of(weights, shards_);
    }
    all_gather_in_place(group_, everyones_weights_);
  }

 private:
  /// The part of each member's slice that lies within `bounds`.
  std::vector<Range> slices_within(const Range& bounds) const {
    std::vector<Range> slices = cut_into_slices(whole());
    for (auto& [begin, end] : slices) {
      begin = std::clamp(begin, bounds.begin, bounds.end);
      end = std::clamp(end, bounds.begin, bounds.end);
    }
    return slices;
  }

  TreeSum::Total where_total_lies() const override { return TreeSum::Total::apart; }

  void prepare() override {
    everyones_extras_ = parts_of(total(), slices_within(extras()));
    if (tree_) {
      slices_ = tree_->plan_slices(cut_into_slices(whole()));
    } else {
      reduced_ = Tensor::empty({slice_length(whole())}, options_.device);
    }
  }

  void add_up(const ComputeMany& compute) override {
    compute_own_sums(compute);
    if (slices_) {
      slices_->exchange();
      slices_->add_up();
    } else {
      group_.reduce_scatter(unordered_sum_, reduced_);
      const std::int64_t first = group_.rank() * reduced_.elements();
      copy(reduced_, unordered_sum_.slice(0, first, first + reduced_.elements()));
    }
    all_gather_in_place(tree_ ? tree_->group() : group_, everyones_extras_);
  }

  void gather_block_norms() override { all_gather_in_place(group_, everyones_block_norms_); }

  std::vector<Range> shards_;
  std::optional<TreeSum::Slices> slices_;
  Tensor reduced_;  ///< For any order, since a reduce-scatter does not work in place.
  Parts everyones_extras_;
  Parts everyones_block_norms_;
  Parts everyones_weights_;
  const void* weights_ = nullptr;
};

}  // namespace

std::unique_ptr<GradientSync> make_sharded(const Group& group, std::int64_t length,
                                           const SyncOptions& options) {
  return std::make_unique<Sharded>(group, length, options);
}

}  // namespace lockstep::detail
