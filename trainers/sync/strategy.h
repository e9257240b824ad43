#pragma once

#include <lockstep/comm/tree_sum.h>
#include <lockstep/tensor/tensor.h>
#include <lockstep/trainers/gradient_sync.h>

namespace lockstep::detail {

/// What the strategies have in common: the memory for a step's sums, and the additions that a
/// member does alone. A strategy says how the members' sums become the total.
class Strategy : public GradientSync {
 public:
  Strategy(Group group, std::int64_t length, SyncOptions options)
      : group_(std::move(group)), length_(length), options_(std::move(options)) {}

  int micro_batches() const override { return micro_batches_; }
  Range owned() const override { return {0, length_}; }
  Sums sum(const Compute& compute) override;
  ConstSums sum_many(int most_micro_batches, const ComputeMany& compute) override;
  Sums writable_sums() override;
  void done_from(std::int64_t first) override;
  void norm(const Buffer& out) override;
  void share_weights(const Buffer& weights) override;

 protected:
  /// Called once, before the first step. It may make collectives.
  virtual void prepare() = 0;

  virtual TreeSum::Total where_total_lies() const { return TreeSum::Total::shared; }

  /// A step. It leaves the sums of `owned()` and of the extras in `total()`.
  virtual void add_up(const ComputeMany& compute) = 0;

  /// During a step: this member's own sums are final from element `first` on.
  virtual void on_final_from(std::int64_t /*first*/) {}

  /// Fills in the norms of the blocks that other members own.
  virtual void gather_block_norms() {}

  /// Computes this member's micro-batches, and adds up the nodes of the tree that it owns whole.
  /// Under SumOrder::any that is one sum, which goes into `total()`.
  void compute_own_sums(const ComputeMany& compute);

  /// The gradient with the extras behind it.
  Range whole() const { return {0, length_ + options_.extras}; }
  Range extras() const { return {length_, whole().end}; }
  Buffer total() const { return total_; }

  /// Slices are whole blocks of this many floats, and a norm is the norm of its blocks' norms.
  static constexpr std::int64_t block_length = 256;

  static std::int64_t blocks_in(std::int64_t length) {
    return (length + block_length - 1) / block_length;
  }

  /// A slice of `range` for each member. All have `slice_length`, until `range` runs out.
  std::vector<Range> cut_into_slices(const Range& range) const;

  std::int64_t slice_length(const Range& range) const {
    return (blocks_in(range.size()) + group_.size() - 1) / group_.size() * block_length;
  }

  static Buffer part_of(const Buffer& flat, const Range& range) {
    return flat.slice(range.begin, range.end);
  }
  static Parts parts_of(const Buffer& flat, const std::vector<Range>& ranges);

  static void all_gather_in_place(const Group& group, const Parts& parts) {
    group.all_gatherv(parts.part(group.rank(), group.size()), parts);
  }

  Group group_;
  std::int64_t length_;
  SyncOptions options_;
  std::optional<TreeSum> tree_;  ///< Under SumOrder::fixed.
  Tensor unordered_sum_;         ///< Under SumOrder::any. Zeros pad it to equal slices.
  Tensor block_norms_ = Tensor::empty({blocks_in(length_)}, options_.device);

 private:
  /// The call of `compute` that is running. It writes `stack_[depth]`, which is then added into the
  /// buffer below it, and so on down to `stack_[bottom]`.
  struct Call {
    std::size_t depth = 0;
    std::size_t bottom = 0;
    bool is_last = false;
    std::int64_t added_from = 0;  ///< The elements from here on have been added.
  };

  void set_up_once();
  void compute_node(const Range& node, const ComputeMany& compute, Call call);
  void add_down_from(std::int64_t first);

  int micro_batches_ =
      options_.micro_batches.value_or(options_.sum_order == SumOrder::any ? group_.size() : 8);
  int most_in_a_call_ = 1;
  std::vector<PartialSum> own_sums_;
  std::vector<Buffer> stack_{Buffer()};  ///< One of those, and then the `spares_`.
  std::vector<Tensor> spares_;
  Call* running_ = nullptr;
  bool is_set_up_ = false;
  Buffer total_;
  Buffer latest_;  ///< The total, or this member's own copy of it.
};

std::unique_ptr<GradientSync> make_master_worker(const Group& group, std::int64_t length,
                                                 const SyncOptions& options);
std::unique_ptr<GradientSync> make_all_reduce(const Group& group, std::int64_t length,
                                              const SyncOptions& options);
std::unique_ptr<GradientSync> make_sharded(const Group& group, std::int64_t length,
                                           const SyncOptions& options);

}  // namespace lockstep::detail
