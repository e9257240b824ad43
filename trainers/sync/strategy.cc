#include "trainers/sync/strategy.h"

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/gradient_sync.h>

#include "base/errors.h"

namespace lockstep {
namespace detail {

Strategy::Strategy(const SyncPlan& plan)
    : plan_(plan), block_norms_(Tensor::empty({blocks_in(plan.length)}, plan.device)) {}

// Not in the constructor, which is no collective.
void Strategy::set_up_once() {
  if (local_) return;
  slots_ = std::make_unique<Slots>(plan_);
  latest_ = total();
  prepare();
  local_ = std::make_unique<LocalSums>(plan_, *slots_);
}

GradientSync::Sums Strategy::sum(const Compute& compute) {
  sum_many(1,
           [&](const Range& one, const Buffer& out) { compute(static_cast<int>(one.begin), out); });
  return writable_sums();
}

GradientSync::ConstSums Strategy::sum_many(int most_micro_batches, const ComputeMany& compute) {
  if (most_micro_batches < 1)
    bad_argument("a call must be for at least 1 micro-batch, not {}", most_micro_batches);
  set_up_once();
  local_->plan_calls_of(most_micro_batches);
  add_up(compute);
  latest_ = total();
  return {part_of(latest_, owned()), part_of(latest_, extras())};
}

GradientSync::Sums Strategy::writable_sums() {
  if (!local_) bad_argument("there are no sums before the first step");
  const View own = slots_->slot(plan_.group.rank(), 0);
  if (latest_.data() != own.data()) {
    for (const Range& range : {owned(), extras()})
      copy(part_of(latest_, range), part_of(own, range));
    latest_ = own;
  }
  return {part_of(own, owned()), part_of(own, extras())};
}

void Strategy::done_from(std::int64_t first) {
  if (!local_ || !local_->is_computing())
    bad_argument("done_from can be called only while a micro-batch is computed");
  if (first < 0 || first > plan_.whole().end)
    bad_argument("done_from({}) is outside the {} elements", first, plan_.whole().end);
  on_final_from(local_->done_from(first));
}

void Strategy::norm(const Buffer& out) {
  set_up_once();
  const Range own = owned();
  const std::int64_t first = own.begin / block_length;
  const std::int64_t whole = own.size() / block_length;
  const std::int64_t rest = own.begin + (whole * block_length);
  if (whole > 0) {
    lockstep::norm(part_of(latest_, {own.begin, rest}).reshape({whole, block_length}), 1,
                   block_norms_.slice(0, first, first + whole));
  }
  if (rest < own.end)
    lockstep::norm(part_of(latest_, {rest, own.end}), block_norms_.select(0, first + whole));
  gather_block_norms();
  lockstep::norm(block_norms_, View::of(out));
}

void Strategy::share_weights(const Buffer& weights) {
  if (weights.dtype() != DType::float32 || weights.elements() != plan_.length) {
    bad_argument("this sync is for {} float32 weights, not {}{}", plan_.length,
                 to_string(weights.dtype()), to_string(weights.shape()));
  }
}

}  // namespace detail

using detail::bad_argument;

std::string_view to_string(SumOrder order) { return order == SumOrder::any ? "any" : "fixed"; }

std::vector<std::string> sync_strategies() { return {"master-worker", "all-reduce", "sharded"}; }

std::unique_ptr<GradientSync> make_gradient_sync(const Group& group, std::int64_t length,
                                                 const SyncOptions& options) {
  if (!group.is_member()) bad_argument("this rank is not a member of the group that is to sync");
  const auto at_least = [](std::string_view name, std::int64_t value, std::int64_t least) {
    if (value < least) bad_argument("a sync needs {} of at least {}, not {}", name, least, value);
  };
  const int micro_batches = options.micro_batches.value_or(
      detail::default_micro_batches(options.sum_order, group.size()));
  at_least("a length", length, 0);
  at_least("extras", options.extras, 0);
  at_least("micro_batches", micro_batches, 1);
  at_least("a bucket_length", options.bucket_length.value_or(1), 1);

  detail::SyncPlan plan{group,         options.strategy, length, options.extras, options.sum_order,
                        micro_batches, options.device};
  plan.find_hosts();
  if (options.strategy == "master-worker") return detail::make_master_worker(plan);
  if (options.strategy == "all-reduce") return detail::make_all_reduce(plan, options.bucket_length);
  if (options.strategy == "sharded") return detail::make_sharded(plan);
  bad_argument("there is no sync strategy called '{}'; choose {}", options.strategy,
               fmt::join(sync_strategies(), ", "));
}

}  // namespace lockstep
