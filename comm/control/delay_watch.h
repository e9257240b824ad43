#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include <lockstep/comm/seconds.h>

#include "comm/control/diagnosis.h"

namespace lockstep::detail {

/// Decides when to warn of a slow rank, so that one long wait names it once.
///
/// When a slow rank arrives, each that waited behind it is at the end of the chain for a moment. So
/// a wait gets a further warning only for a rank that stays there as long as the first one did.
class DelayWatch {
 public:
  /// Takes each survey's result, and returns the warning that is due.
  std::optional<std::string> review(const Positions& positions, Seconds now);

 private:
  std::set<std::pair<int, std::uint64_t>> waits_;  ///< Each waiter, with its count of calls.
  std::map<int, Seconds> late_since_;
  std::set<int> named_;
  Seconds patience_{};
};

}  // namespace lockstep::detail
