// Gather, sum, broadcast. It is the simplest strategy, and its limit is the master: with n members,
// rank 0 takes in at least n - 1 gradients a step, and each worker sends about one.
#include "trainers/sync/strategy.h"

namespace lockstep::detail {
namespace {

constexpr int master = 0;

class MasterWorker : public Strategy {
 public:
  using Strategy::Strategy;

 private:
  void add_up(const ComputeMany& compute) override {
    local_->compute(compute);
    if (plan_.order == SumOrder::any) {
      plan_.group.reduce(total(), master);
    } else {
      gather();
      for (const Addition& addition : additions_) addition.run();  // Workers have none.
    }
    broadcast();
  }

  // In shared memory nothing has to move. A member only waits until what it will read is written.
  void gather() {
    slots_->are_shared() ? slots_->root_waits_for_all(master)
                         : plan_.group.gatherv(sent_, received_, master);
  }
  void broadcast() {
    slots_->are_shared() ? slots_->all_wait_for(master) : plan_.group.broadcast(total(), master);
  }

  /// The master makes room for the workers' nodes, and plans the top of the tree above them.
  void prepare() override {
    const int rank = plan_.group.rank();
    sent_ = slots_->padded(rank).slice(0, 0, std::ssize(plan_.nodes_of(rank)));
    if (rank != master || plan_.order == SumOrder::any) return;
    std::vector<Buffer> parts;
    std::vector<Term> terms;
    for (int member = 0; member < plan_.group.size(); ++member) {
      const std::vector<Range> nodes = plan_.nodes_of(member);
      const View rows = member == master || slots_->are_shared() ? slots_->padded(member)
                                                                 : make_inbox(std::ssize(nodes));
      parts.push_back(rows);
      for (int i = 0; i < std::ssize(nodes); ++i)
        terms.push_back({nodes[i], part_of(rows.select(0, i), plan_.whole())});
    }
    received_ = parts;
    additions_ = plan_additions({0, plan_.micro_batches}, terms, total());
  }

  View make_inbox(std::int64_t rows) {
    return inboxes_.emplace_back(Tensor::empty(sent_.shape().with(0, rows), plan_.device));
  }

  View sent_;
  std::vector<Tensor> inboxes_;
  Parts received_;
  std::vector<Addition> additions_;
};

}  // namespace

std::unique_ptr<GradientSync> make_master_worker(const SyncPlan& plan) {
  return std::make_unique<MasterWorker>(plan);
}

}  // namespace lockstep::detail
