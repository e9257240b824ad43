#pragma once

#include <vector>

#include "base/os/output_file.h"
#include "trainers/scores.h"

namespace lockstep::detail {

/// Figures by name, after a step.
struct Metric {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  double time = 0;  ///< Seconds since 1970.
  Figures values;
};

/// A run's figures over time. In a folder, they go to metrics.jsonl and to TensorBoard's events.
class MetricsLog {
 public:
  /// Keeps what the folder has of the steps that the trainer is not going to take again.
  void open(const std::filesystem::path& folder, const Trainer& trainer);

  /// Whether the latest step gets a line: often enough for a curve of each epoch and of the run.
  static bool is_due(const Trainer& trainer);

  /// A norm of 0 is left out.
  void add_step(const Trainer& trainer, double gradient_norm);
  void add_epoch(const Progress& progress, Figures figures);

  const std::vector<Metric>& history() const { return history_; }

 private:
  void add(const Progress& progress, Figures figures);
  void write(const Metric& metric);

  std::vector<Metric> history_;
  std::unique_ptr<NewFile> lines_;
  std::unique_ptr<NewFile> events_;
};

/// The record that starts a TensorBoard file. Times are seconds since 1970.
std::string tensorboard_start(double time);

std::string tensorboard_scalars(double time, std::int64_t step, const Figures& values);

}  // namespace lockstep::detail
