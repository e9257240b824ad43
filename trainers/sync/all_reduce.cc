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
  void prepare() override {
    constexpr std::int64_t mib = (1 << 20) / sizeof(float);
    cut_into_buckets(
        options_.bucket_length.value_or(std::clamp((whole().end + 7) / 8, mib, 25 * mib)));
    for (Bucket& bucket : buckets_) {
      if (!tree_) break;
      bucket.slices = tree_->plan_slices(cut_into_slices(bucket.range));
      bucket.parts = parts_of(total(), cut_into_slices(bucket.range));
    }
  }

  // A bucket's sums are gathered once the next bucket is on its way, so the link is never idle.
  void send(std::size_t index, std::vector<Pending>* in_flight) override {
    const Bucket& bucket = buckets_[index];
    if (bucket.slices) {
      bucket.slices->exchange(in_flight);
      if (index > 0) gather_sums(buckets_[index - 1], in_flight != nullptr);
    } else if (in_flight != nullptr) {
      in_flight->push_back(group_.all_reduce_async(part_of(total(), bucket.range)));
    } else {
      group_.all_reduce(part_of(total(), bucket.range));
    }
  }

  void finish() override { gather_sums(buckets_.back(), false); }

  void gather_sums(const Bucket& bucket, bool goes_on) {
    if (!tree_) return;
    bucket.add_up();
    all_gather_in_place(tree_->group(), bucket.parts, goes_on ? &bucket.in_flight : nullptr);
  }
};

}  // namespace

std::unique_ptr<Strategy> make_all_reduce(const Group& group, std::int64_t length,
                                          const SyncOptions& options) {
  return std::make_unique<AllReduce>(group, length, options);
}

}  // namespace lockstep::detail
