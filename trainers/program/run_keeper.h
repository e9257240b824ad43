#pragma once

#include <optional>

#include <lockstep/comm/stop_signal.h>

#include "trainers/program/metrics.h"
#include "trainers/program/progress_display.h"
#include "trainers/program/run_folder.h"

namespace lockstep::program {

/// Under `--out`, follows a run on every rank: logs it, saves it, and stops it on a signal.
class RunKeeper : public TrainingObserver {
 public:
  /// Only rank 0 has a `folder` and a `display`.
  RunKeeper(const Group& world, Trainer& trainer, Recipe recipe, std::int64_t checkpoint_every,
            RunFolder* folder, ProgressDisplay* display);

  void after_step(const Progress& progress) override;
  void after_epoch(const Progress& progress) override;

  std::vector<Metric> history() const { return log_ ? log_->history() : std::vector<Metric>(); }

 private:
  void save();
  void stop(const Progress& progress);

  Group world_;
  Trainer& trainer_;
  Recipe recipe_;
  std::int64_t checkpoint_every_;  ///< 0 for only at each epoch's end.
  RunFolder* folder_;
  ProgressDisplay* display_;
  std::optional<MetricsLog> log_;
  StopSignal stop_signal_;
};

}  // namespace lockstep::program
