#include <fmt/ranges.h>

#include <lockstep/trainers/gradient_sync.h>

#include "comm/errors.h"
#include "trainers/sync/strategy.h"

namespace lockstep {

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

  const detail::SyncPlan plan{group,         length,        options.extras, options.sum_order,
                              micro_batches, options.device};
  if (options.strategy == "master-worker") return detail::make_master_worker(plan);
  if (options.strategy == "all-reduce") return detail::make_all_reduce(plan, options.bucket_length);
  if (options.strategy == "sharded") return detail::make_sharded(plan);
  bad_argument("there is no sync strategy called '{}'; choose {}", options.strategy,
               fmt::join(sync_strategies(), ", "));
}

}  // namespace lockstep
