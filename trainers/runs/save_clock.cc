#include "trainers/runs/save_clock.h"

#include <algorithm>
#include <array>
#include <utility>

namespace lockstep::detail {
namespace {

constexpr double seconds_between_saves = 60;

// A run trains for this many times as long as its last save took, so saving has 2.4% of the time.
constexpr double training_per_saving = 40;

// Nobody minds this much saving in all, so a short run keeps the checkpoint of every epoch.
constexpr double negligible_seconds = 0.5;

}  // namespace

SaveClock::SaveClock(Group group, Now now) : group_(std::move(group)), now_(std::move(now)) {}

bool SaveClock::is_due(bool ends_epoch) {
  if (++steps_since_look_ < steps_between_looks_ && !ends_epoch) return false;
  const Seconds now = now_();
  std::array readings{(now - std::exchange(last_look_, now)).count(), (now - last_save_).count(),
                      last_cost_.count(), total_cost_.count()};
  group_.all_reduce(readings, ReduceOp::max);
  const auto [since_look, since_save, last_cost, total_cost] = readings;
  const double steps = std::exchange(steps_since_look_, 0);
  steps_between_looks_ = std::min(steps / since_look, 2 * steps_between_looks_);

  const bool can_afford = since_save >= training_per_saving * last_cost;
  if (ends_epoch) return can_afford || total_cost < negligible_seconds;
  return can_afford && since_save >= seconds_between_saves;
}

void SaveClock::time(const std::function<void()>& save) {
  const Seconds start = now_();
  save();
  last_save_ = now_();
  last_cost_ = last_save_ - start;
  total_cost_ += last_cost_;
}

}  // namespace lockstep::detail
