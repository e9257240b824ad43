#pragma once

#include <chrono>

#include <gloo/context.h>

#include "comm/group/backend.h"

namespace lockstep::detail {

/// Lockstep keeps its own clocks, so Gloo's timeout must never come: it would close every
/// connection and blame nobody. Both zero and the largest value would expire at once.
inline constexpr std::chrono::milliseconds gloo_timeout = std::chrono::hours(24 * 365);

/// Every rank calls this. Returns Gloo's context for all ranks, with connections that are known to
/// lead straight to them. If another process gets in the way, all ranks try again on new ports.
/// Throws if that happens several times, or if the job fails.
std::shared_ptr<gloo::Context> connect_all_ranks(const BackendSetup& setup);

}  // namespace lockstep::detail
