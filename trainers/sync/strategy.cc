#include "trainers/sync/strategy.h"

#include <lockstep/tensor/ops.h>

#include "comm/errors.h"

namespace lockstep::detail {

Strategy::Strategy(const SyncPlan& plan)
    : plan_(plan),
      local_(plan),
      block_norms_(Tensor::empty({blocks_in(plan.length)}, plan.device)) {}

void Strategy::norm(const Buffer& out) {
  const Range own = owned();
  const std::int64_t first = own.begin / block_length;
  const std::int64_t whole = own.size() / block_length;
  const std::int64_t rest = own.begin + (whole * block_length);
  if (whole > 0) {
    lockstep::norm(part_of(total(), {own.begin, rest}).reshape({whole, block_length}), 1,
                   block_norms_.slice(0, first, first + whole));
  }
  if (rest < own.end)
    lockstep::norm(part_of(total(), {rest, own.end}), block_norms_.select(0, first + whole));
  gather_block_norms();
  lockstep::norm(block_norms_, View::of(out));
}

void Strategy::share_weights(const Buffer& weights) {
  if (weights.dtype() != DType::float32 || weights.elements() != plan_.length) {
    bad_argument("this sync is for {} float32 weights, not {}{}", plan_.length,
                 to_string(weights.dtype()), to_string(weights.shape()));
  }
}

}  // namespace lockstep::detail
