#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/trainers/trainer.h>

#include "trainers/program/result.h"

namespace lockstep::program {

/// Shows a run on standard error: a line for each epoch and, between those, a bar on a terminal or
/// an occasional plain line elsewhere.
class ProgressDisplay : public TrainingObserver {
 public:
  /// `start` is where the run stands now.
  ProgressDisplay(std::int64_t epochs, const Progress& start, double target_scale);

  void after_step(const Progress& progress) override;
  void after_epoch(const Progress& progress) override;

  /// The median epoch's, without evaluation.
  double samples_per_second() const;

  /// With its samples_per_second.
  const Figures& figures_of_last_epoch() const { return figures_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::string name_epoch(const Progress& progress) const;

  std::int64_t epochs_;
  std::int64_t first_step_;
  double target_scale_;
  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
  Progress at_last_epoch_;
  std::vector<double> epoch_speeds_;
  Figures figures_;
};

/// Such as "60,000".
std::string with_commas(std::int64_t number);

}  // namespace lockstep::program
