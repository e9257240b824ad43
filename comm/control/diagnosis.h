// From everyone's position to the cause of a standstill. These are pure functions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/control/messages.h"
#include "comm/control/position.h"

namespace lockstep::detail {

/// Indexed by world rank.
using Positions = std::vector<Position>;

/// Members that are at the same meeting with different calls.
std::optional<Failure> find_mismatch(const Positions& positions);

/// A rank that finished without reaching a meeting at which others wait.
std::optional<Failure> find_deserter(const Positions& positions);

/// A cycle of blocked ranks, each waiting for the next to reach its meeting; else nothing. A rank
/// that is merely slow is in no call, so it waits for nobody and can be on no cycle.
std::vector<int> find_cycle(const Positions& positions);
Failure explain_deadlock(const Positions& positions, const std::vector<int>& cycle);

/// A call that has outlasted its timeout.
std::optional<Failure> find_timeout(const Positions& positions);

/// `failure`, with the ranks that did not answer as those at fault, if there are any.
Failure blame_silent_ranks(Failure failure, const Positions& positions);

/// The report on `processes` that sent no heartbeat for `limit`. `verb` is "is" or "are".
std::string explain_silence(std::string_view processes, std::string_view verb, Seconds limit);

/// The report on a `process` whose connection closed with no word of why.
std::string explain_vanishing(std::string_view process);

struct Delay {
  std::vector<int> ranks;  ///< Those that others are waiting for.
  std::vector<int> waiters;
  std::string warning;
};

/// Ranks that have kept others waiting for long enough to say so.
std::optional<Delay> find_delay(const Positions& positions);

}  // namespace lockstep::detail
