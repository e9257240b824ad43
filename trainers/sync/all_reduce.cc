// The gradient is cut into buckets, and each sets off as soon as the backward pass is done with it.
// Each member adds up one slice of a bucket, and all then gather the sums, so that a member sends
// about 2(n-1)/n of a gradient.
#include <algorithm>

#include "trainers/sync/strategy.h"
#include "trainers/sync/sums.h"

namespace lockstep::detail {
namespace {

class AllReduce : public Strategy {
 public:
  AllReduce(const SyncPlan& plan, std::int64_t bucket_length)
      : Strategy(plan), bucket_length_(bucket_length) {}

 private:
  void prepare() override {
    // On one host nothing travels, so there is nothing to gain from buckets.
    if (!slots_->must_travel()) bucket_length_ = plan_.whole().end;
    // From the end, as a backward pass goes.
    for (std::int64_t end = plan_.whole().end; end > 0; end -= bucket_length_) {
      const Range range{std::max<std::int64_t>(end - bucket_length_, 0), end};
      Bucket& bucket = buckets_.emplace_back(Bucket{range});
      if (plan_.order == SumOrder::any) continue;
      bucket.slice_sum.emplace(plan_, *slots_, range);
      bucket.gather.emplace(plan_, *slots_, cut_into_slices(range, plan_.group.size()));
    }
  }

  // When a bucket sets off differs between members, but the order of their calls never does.
  void add_up(const ComputeMany& compute) override {
    const Group& group = plan_.group;
    started_ = 0;
    // Here, so that an exception from `compute` drops the handles, and no bucket stays in flight.
    struct Dropper {
      std::vector<Pending>& handles;
      ~Dropper() { handles.clear(); }
    } const dropper{in_flight_};
    local_->compute(compute);
    for (; started_ < buckets_.size(); ++started_) {
      Bucket& bucket = buckets_[started_];
      bucket.slice_sum ? bucket.slice_sum->exchange()
                       : group.all_reduce(part_of(total(), bucket.range));
    }
    for (const Pending& pending : in_flight_) pending.wait();
    for (const Bucket& bucket : buckets_) {
      if (bucket.slice_sum) bucket.slice_sum->add_up();
      if (bucket.gather) bucket.gather->run();
    }
  }

  // The last bucket has nothing left to overlap with, so it is spared the hand-over to a thread.
  void on_final_from(std::int64_t first) override {
    for (; started_ + 1 < buckets_.size() && buckets_[started_].range.begin >= first; ++started_) {
      Bucket& bucket = buckets_[started_];
      if (bucket.slice_sum) {
        bucket.slice_sum->start_exchange(in_flight_);
      } else {
        in_flight_.push_back(plan_.group.all_reduce_async(part_of(total(), bucket.range)));
      }
    }
  }

  struct Bucket {
    Range range;
    std::optional<SliceSum> slice_sum;  ///< This and the next are for the fixed order.
    std::optional<SliceGather> gather;
  };

  std::int64_t bucket_length_;
  std::vector<Bucket> buckets_;
  std::size_t started_ = 0;
  std::vector<Pending> in_flight_;
};

}  // namespace

std::unique_ptr<GradientSync> make_all_reduce(const SyncPlan& plan,
                                              std::optional<std::int64_t> bucket_length) {
  constexpr std::int64_t mib = (1 << 20) / sizeof(float);
  return std::make_unique<AllReduce>(
      plan, bucket_length.value_or(std::clamp((plan.whole().end + 7) / 8, mib, 25 * mib)));
}

}  // namespace lockstep::detail
