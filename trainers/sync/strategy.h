#pragma once

#include <memory>
#include <optional>

#include "trainers/sync/sums.h"

namespace lockstep::detail {

/// What the strategies have in common.
class Strategy : public GradientSync {
 public:
  explicit Strategy(const SyncPlan& plan);

  int micro_batches() const override { return plan_.micro_batches; }
  Range owned() const override { return {0, plan_.length}; }
  Sums sum(const Compute& compute) override;
  ConstSums sum_many(int most_micro_batches, const ComputeMany& compute) override;
  Sums writable_sums() override;
  void done_from(std::int64_t first) override;
  void norm(const Buffer& out) override;
  void share_weights(const Buffer& weights) override;

 protected:
  /// Called once, when the slots have been made.
  virtual void prepare() = 0;

  /// A step. It leaves the sums of `owned()` and of the extras in `total()`.
  virtual void add_up(const ComputeMany& compute) = 0;

  /// During a step: this member's slots are final from element `first` on.
  virtual void on_final_from(std::int64_t /*first*/) {}

  /// Fills in the norms of the blocks that other members own.
  virtual void gather_block_norms() {}

  View total() const { return slots_->total(); }
  Range extras() const { return {plan_.length, plan_.whole().end}; }

  SyncPlan plan_;
  std::unique_ptr<Slots> slots_;
  std::unique_ptr<LocalSums> local_;
  Tensor block_norms_;

 private:
  void set_up_once();

  View latest_;  ///< The total, or this member's own copy of it.
};

std::unique_ptr<GradientSync> make_master_worker(const SyncPlan& plan);
std::unique_ptr<GradientSync> make_all_reduce(const SyncPlan& plan,
                                              std::optional<std::int64_t> bucket_length);
std::unique_ptr<GradientSync> make_sharded(const SyncPlan& plan);

}  // namespace lockstep::detail
