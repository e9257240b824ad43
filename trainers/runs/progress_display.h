#pragma once

#include <chrono>

#include "trainers/scores.h"

namespace lockstep::detail {

std::string describe(const Figures& figures);

/// Writes to standard error. That it cannot is no reason to fail, least of all while saving a run.
void show(std::string_view text);

/// Follows a run. If it `is_shown`, that is on standard error: a line for each epoch and, between
/// those, a bar on a terminal or an occasional plain line elsewhere.
class ProgressDisplay {
 public:
  ProgressDisplay(const Trainer& trainer, const Preprocessing* preprocessing, bool is_shown);

  void after_step(const Progress& progress);

  /// Returns the epoch's figures, with its "samples_per_second".
  Figures after_epoch(const Progress& progress);

  Figures figures_of(const Progress& progress) const;

  /// The median epoch's, without evaluation.
  double samples_per_second() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::string name_epoch(const Progress& progress) const;
  std::string name_speed(const Progress& now) const;

  std::int64_t tokens_per_sample_;  ///< 0 unless the inputs are tokens.
  std::int64_t epochs_;
  std::int64_t first_step_;
  bool is_shown_;
  bool on_terminal_;
  const nn::Loss& loss_;
  const Preprocessing* preprocessing_;  ///< May be null.
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
  Progress at_last_epoch_;
  std::vector<double> epoch_speeds_;
};

}  // namespace lockstep::detail
