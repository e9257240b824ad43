#include <fmt/ranges.h>

#include <lockstep/trainers/gradient_sync.h>

#include "comm/errors.h"
#include "trainers/sync/master_worker.h"

namespace lockstep {

using detail::bad_argument;

Range share_of(std::int64_t count, std::int64_t parts, std::int64_t index) {
  if (count < 0 || index < 0 || index >= parts) {
    bad_argument("there is no part {} when {} things are cut into {}", index, count, parts);
  }
  // floor(i * count / parts), without the large product.
  const auto boundary = [&](std::int64_t i) {
    return (i * (count / parts)) + (i * (count % parts) / parts);
  };
  return {boundary(index), boundary(index + 1)};
}

std::vector<std::string> sync_strategies() { return {"master-worker"}; }

std::unique_ptr<GradientSync> make_gradient_sync(std::string_view strategy, const Group& group,
                                                 std::int64_t length, int micro_batches,
                                                 Device device) {
  if (!group.is_member()) bad_argument("this rank is not a member of the group that is to sync");
  if (length < 0) bad_argument("a gradient cannot have a length of {}", length);
  if (micro_batches < 1)
    bad_argument("there must be at least 1 micro-batch, not {}", micro_batches);
  if (strategy == "master-worker")
    return detail::make_master_worker(group, length, micro_batches, device);
  bad_argument("there is no sync strategy called '{}'; choose {}", strategy,
               fmt::join(sync_strategies(), ", "));
}

}  // namespace lockstep
