#include "trainers/sync/master_worker.h"

#include <algorithm>

#include <lockstep/tensor/ops.h>

#include "trainers/sync/sum_tree.h"

namespace lockstep::detail {
namespace {

constexpr int master = 0;

class MasterWorker : public GradientSync {
 public:
  MasterWorker(Group group, std::int64_t length, int micro_batches, Device device)
      : group_(std::move(group)),
        length_(length),
        root_{0, micro_batches},
        summer_(length, device) {
    // Every slot is aligned alike, so that no library can round by where a gradient lies.
    constexpr std::int64_t per_line = Tensor::alignment / sizeof(float);
    const std::int64_t pitch = (length + per_line - 1) / per_line * per_line;

    // A worker has a slot for each node of its own. The master has one for everyone's, its own
    // first.
    std::vector<std::int64_t> lengths;
    for (int member = 0; member < group_.size(); ++member) {
      const std::vector<Range> nodes =
          whole_nodes(root_, micro_batches_of(micro_batches, group_.size(), member));
      if (member == group_.rank()) own_nodes_ = std::ssize(nodes);
      if (member == group_.rank() || is_master())
        nodes_.insert(nodes_.end(), nodes.begin(), nodes.end());
      lengths.push_back(std::ssize(nodes) * pitch);
    }
    slots_ = Tensor::zeros({std::max<std::int64_t>(std::ssize(nodes_), 1), pitch}, device);
    if (is_master()) everyones_ = Parts::cut(slots_, lengths);
  }

  Buffer sum(const Compute& compute) override {
    for (std::int64_t i = 0; i < own_nodes_; ++i) summer_.sum(nodes_[i], compute, slot(i));
    group_.gatherv(slots_.slice(0, 0, own_nodes_), everyones_, master);
    const View total = is_master() ? finish(root_) : slot(0);
    group_.broadcast(total, master);
    return total;
  }

 private:
  bool is_master() const { return group_.rank() == master; }
  View slot(std::int64_t index) { return slots_.select(0, index).slice(0, 0, length_); }

  /// Adds up the top of the tree, above the nodes that were gathered.
  View finish(const Range& node) {
    const auto gathered = std::ranges::find(nodes_, node);
    if (gathered != nodes_.end()) return slot(gathered - nodes_.begin());
    const auto [left, right] = halves(node);
    const View total = finish(left);
    total += finish(right);
    return total;
  }

  Group group_;
  std::int64_t length_;
  Range root_;
  NodeSummer summer_;
  std::vector<Range> nodes_;  ///< What each slot holds.
  std::int64_t own_nodes_ = 0;
  Tensor slots_;
  Parts everyones_;
};

}  // namespace

std::unique_ptr<GradientSync> make_master_worker(const Group& group, std::int64_t length,
                                                 int micro_batches, Device device) {
  return std::make_unique<MasterWorker>(group, length, micro_batches, device);
}

}  // namespace lockstep::detail
