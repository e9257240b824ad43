// Gather, sum, broadcast. It is the simplest strategy, and its limit is the master: with n hosts,
// rank 0 takes in at least n - 1 gradients a step, and each other host sends about one.
//
// The groups are the TreeSum's. They know which members share memory, and copy nothing among those.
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
    if (!tree_) return add_up_in_any_order();

    // On one host this loop runs once. Else each host does it first, and then the hosts' masters.
    for (const TreeSum::Level& level : levels_) {
      level.group.gatherv(level.own_sums, level.everyones_sums, master);  // 1. Gather.
      if (level.group.rank() == master) level.additions.run();            // 2. Sum.
    }
    tree_->group().broadcast(total(), master);  // 3. Broadcast.
  }

  void add_up_in_any_order() {
    group_.reduce(total(), master);  // The backend gathers and sums in one call.
    group_.broadcast(total(), master);
  }

  void prepare() override {
    if (tree_) levels_ = tree_->plan_gather();
  }

  std::vector<TreeSum::Level> levels_;
};

}  // namespace

std::unique_ptr<GradientSync> make_master_worker(const Group& group, std::int64_t length,
                                                 const SyncOptions& options) {
  return std::make_unique<MasterWorker>(group, length, options);
}

}  // namespace lockstep::detail
