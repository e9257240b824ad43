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

  void send(std::size_t bucket, std::vector<Pending>* in_flight) override {
    if (!tree_) return add_up_in_any_order();
    if (buckets_.size() > 1) return send_in_both_directions(bucket, in_flight);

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

  // The call that gathers a bucket also brings back the total of an earlier one. That is two
  // buckets behind, so that the master can add one up while the next travels.
  static constexpr std::size_t lag = 2;

  void send_in_both_directions(std::size_t bucket, std::vector<Pending>* in_flight) {
    if (bucket >= lag && group_.rank() == master) buckets_[bucket - lag].add_up();
    if (const auto& slices = buckets_[bucket].slices) slices->exchange(in_flight);
  }

  void finish() override {
    if (buckets_.size() == 1) return;
    const std::span last = std::span(buckets_).last(lag);
    for (const Bucket& bucket : last) bucket.add_up();
    if (tree_) tree_->group().broadcast(part_of(total(), {0, last.front().range.end}), master);
  }

  void prepare() override {
    cut_into_buckets(tree_ ? options_.bucket_length : std::nullopt);
    if (!tree_) return;
    if (buckets_.size() == 1) return (void)(levels_ = tree_->plan_gather());
    std::vector<Range> slices(group_.size());
    for (std::size_t i = 0; i < buckets_.size(); ++i) {
      slices[master] = buckets_[i].range;
      buckets_[i].slices = tree_->plan_slices(slices, i < lag ? Range{} : buckets_[i - lag].range);
    }
  }

  std::vector<TreeSum::Level> levels_;
};

}  // namespace

std::unique_ptr<Strategy> make_master_worker(const Group& group, std::int64_t length,
                                             const SyncOptions& options) {
  return std::make_unique<MasterWorker>(group, length, options);
}

}  // namespace lockstep::detail
