#pragma once

#include <memory>

#include <lockstep/trainers/gradient_sync.h>

namespace lockstep::detail {

/// Gather, sum, broadcast. It is the simplest strategy, and its limit is the master: with n
/// members, rank 0 takes in at least n - 1 gradients a step, and each worker sends about one.
std::unique_ptr<GradientSync> make_master_worker(const Group& group, std::int64_t length,
                                                 int micro_batches, Device device);

}  // namespace lockstep::detail
