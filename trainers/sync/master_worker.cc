// Gather, sum, broadcast. It is the simplest strategy, and its limit is the master: with n hosts,
// rank 0 takes in at least n - 1 gradients a step, and each other host sends about one.
//
// A host's first member leads it. In shared memory nothing has to move, so the host's other members
// only wait until what they will read is written.
#include "trainers/sync/strategy.h"

namespace lockstep::detail {
namespace {

constexpr int master = 0;

class MasterWorker : public Strategy {
 public:
  explicit MasterWorker(const SyncPlan& plan) : Strategy(plan), leaders_(plan.group) {}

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

  void gather() {
    slots_->first_waits_for_all();
    for (const Addition& addition : host_additions_) addition.run();
    if (uses_network()) leaders_.gatherv(sent_, received_, master);
  }

  void broadcast() {
    if (uses_network()) leaders_.broadcast(total(), master);
    slots_->all_wait_for_first();
  }

  bool uses_network() const { return slots_->must_travel() && leaders_.is_member(); }

  void prepare() override {
    std::vector<int> leaders;
    for (const std::vector<int>& host : plan_.hosts) leaders.push_back(host.front());
    if (slots_->must_travel()) leaders_ = plan_.group.subgroup(leaders);
    sent_ = slots_->rows().slice(0, 0, std::ssize(slots_->host_nodes()));
    if (plan_.order == SumOrder::any) return;
    if (plan_.group.rank() == master) {
      plan_top_of_tree();
    } else if (uses_network()) {
      host_additions_ = slots_->plan_host_sums(plan_.whole());
    }
  }

  /// The master makes room for the other hosts' nodes. Those of its own host are in its memory.
  void plan_top_of_tree() {
    std::vector<Buffer> parts{sent_};
    std::vector<Term> terms = slots_->terms(plan_.whole());
    for (const std::vector<int>& host : std::span(plan_.hosts).subspan(1)) {
      const std::vector<Range> nodes = plan_.nodes_of(host);
      const View rows = make_inbox(std::ssize(nodes));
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

  Group leaders_;
  View sent_;
  std::vector<Tensor> inboxes_;
  Parts received_;
  std::vector<Addition> host_additions_;  ///< On a leader who is not the master.
  std::vector<Addition> additions_;
};

}  // namespace

std::unique_ptr<GradientSync> make_master_worker(const SyncPlan& plan) {
  return std::make_unique<MasterWorker>(plan);
}

}  // namespace lockstep::detail
