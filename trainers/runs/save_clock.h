#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include <lockstep/base/seconds.h>
#include <lockstep/comm/group.h>

namespace lockstep::detail {

/// Says when a run is due for a checkpoint: after each epoch, and once a minute, as far as that
/// leaves nearly all of the time to training. Saving is a collective and the members' clocks
/// differ, so they compare their readings, about once a second.
class SaveClock {
 public:
  using Now = std::function<Seconds()>;

  explicit SaveClock(
      Group group,
      Now now = [] { return Seconds(std::chrono::steady_clock::now().time_since_epoch()); });

  /// A collective, to call once after each step. Returns the same on all members.
  bool is_due(bool ends_epoch);

  /// Calls `save`, and notes how long it takes.
  void time(const std::function<void()>& save);

 private:
  Group group_;
  Now now_;
  Seconds last_look_ = now_();
  Seconds last_save_ = last_look_;
  Seconds last_cost_{};
  Seconds total_cost_{};
  double steps_since_look_ = 0;
  double steps_between_looks_ = 1;
};

}  // namespace lockstep::detail
