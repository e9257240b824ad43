#include <algorithm>

#include "comm/control/diagnosis.h"

namespace lockstep::detail {

std::optional<std::string> DelayWatch::review(const Positions& positions, Seconds now) {
  const std::optional<Delay> delay = find_delay(positions);
  if (!delay) {
    late_since_.clear();
    return std::nullopt;
  }

  const auto waits_before = std::exchange(waits_, {});
  for (const int waiter : delay->waiters) waits_.emplace(waiter, positions[waiter].calls);
  const bool is_new_wait =
      std::ranges::none_of(waits_, [&](const auto& wait) { return waits_before.contains(wait); });
  if (is_new_wait) {
    late_since_.clear();
    named_.clear();
    patience_ = Seconds(positions[delay->waiters.front()].waited);
  }

  std::erase_if(late_since_, [&](const auto& late) {
    return std::ranges::count(delay->ranks, late.first) == 0;
  });
  for (const int rank : delay->ranks) late_since_.try_emplace(rank, now);
  const auto is_due = [&](int rank) {
    return !named_.contains(rank) && now - late_since_.at(rank) >= patience_;
  };
  if (!is_new_wait && std::ranges::none_of(delay->ranks, is_due)) return std::nullopt;
  named_.insert(delay->ranks.begin(), delay->ranks.end());
  return delay->warning;
}

}  // namespace lockstep::detail
