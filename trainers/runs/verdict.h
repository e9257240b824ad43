// What to tell a user about a run that has ended.
#pragma once

#include <lockstep/trainers/training_run.h>

#include "base/text.h"

namespace lockstep::detail {

/// The lowest test loss that a run has seen.
struct LowestLoss {
  void see(double test_loss, std::int64_t in_epoch) {
    if (epoch == 0 || test_loss < loss) *this = {test_loss, in_epoch};
  }

  double loss = 0;
  std::int64_t epoch = 0;
};

/// Lines on which model was kept, and on the errors of several targets.
std::vector<std::string> remarks_on(const RunResult& result);

/// Warnings of a model that is no better than a guess, or that has overfitted.
Warnings doubts_about(const RunResult& result, const Trainer& trainer, const LowestLoss& lowest);

}  // namespace lockstep::detail
