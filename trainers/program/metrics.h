#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comm/output_file.h"

namespace lockstep::program {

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

 private:
  void write(const Metric& metric) const;

  std::vector<Metric> history_;
  detail::NewFile lines_;
  detail::NewFile events_;
};

}  // namespace lockstep::program
