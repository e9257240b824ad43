// Gather, sum, broadcast. It is the simplest strategy, and its limit is the master: with n members,
// rank 0 takes in at least n - 1 gradients a step, and each worker sends about one.
#include "trainers/sync/strategy.h"

namespace lockstep::detail {
namespace {

constexpr int master = 0;

class MasterWorker : public Strategy {
 public:
  explicit MasterWorker(const SyncPlan& plan) : Strategy(plan), sent_(local_.used_slots()) {
    if (plan.group.rank() == master && plan.order == SumOrder::fixed) prepare_master();
  }

  Sums sum(const Compute& compute) override {
    local_.compute(compute);
    if (plan_.order == SumOrder::fixed) {
      plan_.group.gatherv(sent_, received_, master);
      for (const Addition& addition : additions_) addition.run();  // Workers have none.
    } else {
      plan_.group.reduce(total(), master);
    }
    plan_.group.broadcast(total(), master);
    return whole_sums();
  }

 private:
  /// Makes room for the workers' nodes, and plans the top of the tree above them.
  void prepare_master() {
    std::vector<Buffer> parts;
    std::vector<Term> terms;
    for (int member = 0; member < plan_.group.size(); ++member) {
      const std::vector<Range> nodes = plan_.nodes_of(member);
      const View rows = member == master
                            ? sent_
                            : inboxes_
                                  .emplace_back(Tensor::empty(
                                      sent_.shape().with(0, std::ssize(nodes)), plan_.device))
                                  .view();
      parts.push_back(rows);
      for (int i = 0; i < std::ssize(nodes); ++i)
        terms.push_back({nodes[i], part_of(rows.select(0, i), plan_.whole())});
    }
    received_ = parts;
    additions_ = plan_additions({0, plan_.micro_batches}, terms, total());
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
