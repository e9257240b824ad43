#pragma once

#include <functional>

#include <gloo/context.h>

#include "comm/group/operation.h"

namespace lockstep::detail {

/// Calls `queue` for the send of `operation` and for its receive, each as soon as its partner is
/// ready to do the same at once. `peer` is a world rank, and `world` the context of all ranks.
/// Throws Disagreement if the two ends of a message differ.
///
/// The halves of a send_recv are on two communicators, and a GPU runs them one after the other. A
/// ring of ranks that all queued the send first would never finish. Nor will any fixed order do,
/// since one partner may come only after the other has been served.
void take_turns(const Operation& operation, gloo::Context& world,
                const std::function<void(bool sending, int peer)>& queue);

}  // namespace lockstep::detail
