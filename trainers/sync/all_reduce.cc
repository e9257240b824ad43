// The gradient is cut into buckets, and each is sent as soon as the backward pass is done with it.
// Each member adds up one slice of a bucket, and all then gather the sums, so that a member sends
// about 2(n-1)/n of a gradient.
#include <algorithm>

#include "trainers/sync/strategy.h"

namespace lockstep::detail {
namespace {

class AllReduce : public Strategy {
 public:
  using Strategy::Strategy;

 private:
  struct Bucket {
    Range range;
    std::optional<TreeSum::Slices> slices;  ///< This and the next are for the fixed order.
    Parts sums_of_slices;
  };

  std::int64_t bucket_length() const {
    // Within one buffer nothing is sent, so there is nothing to gain from buckets.
    if (tree_ && tree_->is_in_one_buffer()) return whole().end;
    constexpr std::int64_t mib = (1 << 20) / sizeof(float);
    return options_.bucket_length.value_or(std::clamp((whole().end + 7) / 8, mib, 25 * mib));
  }

  // The buckets start from the end, as a backward pass does.
  void prepare() override {
    for (std::int64_t end = whole().end; end > 0; end -= bucket_length()) {
      Bucket& bucket = buckets_.emplace_back();
      bucket.range = {std::max<std::int64_t>(end - bucket_length(), 0), end};
      if (!tree_) continue;
      bucket.slices = tree_->plan_slices(cut_into_slices(bucket.range));
      bucket.sums_of_slices = parts_of(total(), cut_into_slices(bucket.range));
    }
  }

  // Members may start a bucket at different times, but they always make their calls in one order.
  void add_up(const ComputeMany& compute) override {
    // If `compute` throws, this drops the handles, so that no bucket stays in flight.
    struct Dropper {
      std::vector<Pending>& handles;
      ~Dropper() { handles.clear(); }
    } const dropper{in_flight_};
    started_ = 0;
    compute_own_sums(compute);
    for (const Bucket& bucket : std::span(buckets_).subspan(started_)) {
      bucket.slices ? bucket.slices->exchange() : group_.all_reduce(part_of(total(), bucket.range));
    }
    for (const Pending& pending : in_flight_) pending.wait();
    for (const Bucket& bucket : buckets_) {
      if (!bucket.slices || !tree_) continue;
      bucket.slices->add_up();
      all_gather_in_place(tree_->group(), bucket.sums_of_slices);
    }
  }

  // The last bucket has nothing left to overlap with, so it is sent without a second thread.
  void on_final_from(std::int64_t first) override {
    for (; started_ + 1 < buckets_.size() && buckets_[started_].range.begin >= first; ++started_) {
      const Bucket& bucket = buckets_[started_];
      if (bucket.slices) {
        bucket.slices->exchange(&in_flight_);
      } else {
        in_flight_.push_back(group_.all_reduce_async(part_of(total(), bucket.range)));
      }
    }
  }

  std::vector<Bucket> buckets_;
  std::size_t started_ = 0;
  std::vector<Pending> in_flight_;
};

}  // namespace

std::unique_ptr<GradientSync> make_all_reduce(const Group& group, std::int64_t length,
                                              const SyncOptions& options) {
  return std::make_unique<AllReduce>(group, length, options);
}

}  // namespace lockstep::detail
