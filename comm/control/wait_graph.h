// Who waits for whom, worked out from everyone's position. Nothing here makes any text.
#pragma once

#include <vector>

#include "comm/control/position.h"

namespace lockstep::detail {

/// Indexed by world rank.
using Positions = std::vector<Position>;

/// An open call of one rank. It points into the Positions.
struct Wait {
  int rank = 0;
  const OpenCall* call = nullptr;

  auto operator<=>(const Wait&) const = default;
};

/// Every call that has come at least to that condition, in the order of the ranks.
std::vector<Wait> waits_in(const Positions& positions, Condition at_least = Condition::calling);

/// Whether that rank has finished, or has closed the call's group.
bool has_left(const Position& position, const OpenCall& call);

/// The members that have not reached one of the call's meetings.
std::vector<int> absent_from(const Positions& positions, const Wait& wait, const Meeting& meeting);

/// The same for all its meetings.
std::vector<int> absent_from(const Positions& positions, const Wait& wait);

/// The ranks at the end of every chain of waiting that starts at `waits`.
std::vector<int> holding_up(const Positions& positions, std::vector<Wait> waits);

struct Deadlock {
  std::vector<Wait> stuck;  ///< Every call that can never end. Empty if there is no deadlock.
  std::vector<Wait> cycle;  ///< Some of them, each of which waits for the next.
};

/// A rank that is merely slow has a thread that waits for nobody. So it may still come, and
/// whatever waits for it is not stuck.
Deadlock find_deadlock(const Positions& positions);

}  // namespace lockstep::detail
