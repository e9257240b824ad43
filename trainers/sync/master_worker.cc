// Gather, sum, broadcast. It is the simplest strategy, and its limit is the master: with n hosts,
// rank 0 takes in at least n - 1 gradients a step, and each other host sends about one.
#include "trainers/sync/strategy.h"

namespace lockstep::detail {
namespace {

class MasterWorker : public Strategy {
 public:
  using Strategy::Strategy;

 private:
  static constexpr int master = 0;

  void add_up(const ComputeMany& compute) override {
    compute_own_sums(compute);
    if (!tree_) {  // Any order will do, so the backend may gather and sum in one call.
      group_.reduce(total(), master);
      group_.broadcast(total(), master);
      return;
    }
    for (const TreeSum::Level& level : levels_) {
      level.group.gatherv(level.own_sums, level.everyones_sums, master);
      if (level.group.rank() == master) level.additions.run();
    }
    tree_->group().broadcast(total(), master);
  }

  void prepare() override {
    if (tree_) levels_ = tree_->plan_gather();
  }

  /// One on a single host. Else each host has a master first, and those gather to rank 0.
  std::vector<TreeSum::Level> levels_;
};

}  // namespace

std::unique_ptr<GradientSync> make_master_worker(const Group& group, std::int64_t length,
                                                 const SyncOptions& options) {
  return std::make_unique<MasterWorker>(group, length, options);
}

}  // namespace lockstep::detail
