#pragma once

#include <memory>
#include <optional>

#include "trainers/sync/sums.h"

namespace lockstep::detail {

/// What the strategies have in common. Each leaves its sums in the first of the local slots.
class Strategy : public GradientSync {
 public:
  explicit Strategy(const SyncPlan& plan);

  int micro_batches() const override { return plan_.micro_batches; }
  Range owned() const override { return {0, plan_.length}; }
  void done_from(std::int64_t first) override { local_.done_from(first); }
  void norm(const Buffer& out) override;
  void share_weights(const Buffer& weights) override;

 protected:
  /// Fills in the norms of the blocks that other members own.
  virtual void gather_block_norms() {}

  View total() { return local_.slot(0); }
  Sums whole_sums() {
    return {part_of(total(), owned()), part_of(total(), {plan_.length, plan_.whole().end})};
  }

  SyncPlan plan_;
  LocalSums local_;
  Tensor block_norms_;
};

std::unique_ptr<GradientSync> make_master_worker(const SyncPlan& plan);
std::unique_ptr<GradientSync> make_all_reduce(const SyncPlan& plan,
                                              std::optional<std::int64_t> bucket_length);
std::unique_ptr<GradientSync> make_sharded(const SyncPlan& plan);

}  // namespace lockstep::detail
