#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/os/output_file.h"

namespace lockstep::detail {

/// Figures by name, after a step.
struct Metric {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  double time = 0;  ///< Seconds since 1970.
  std::map<std::string, double> values;
};

/// A run's metrics.jsonl, and the same as TensorBoard's events.
class MetricsLog {
 public:
  /// Keeps what the folder has of the first `steps`, which are not going to be taken again.
  MetricsLog(const std::filesystem::path& folder, std::int64_t steps);

  void add(std::int64_t step, std::int64_t epoch, std::map<std::string, double> values);
  const std::vector<Metric>& history() const { return history_; }

  /// Whether its last line ends an epoch at that step.
  bool has_epoch_at(std::int64_t step) const;

 private:
  void write(const Metric& metric);

  std::vector<Metric> history_;
  NewFile lines_;
  NewFile events_;
};

/// The record that starts a TensorBoard file. Times are seconds since 1970.
std::string tensorboard_start(double time);

std::string tensorboard_scalars(double time, std::int64_t step,
                                const std::map<std::string, double>& values);

}  // namespace lockstep::detail
