#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <lockstep/trainers/trainer.h>

namespace lockstep::program {

/// train_loss, test_loss, and test_accuracy or test_rmse.
using Figures = std::map<std::string, double>;

/// A regression's losses are of scaled targets. `target_scale` brings its RMSE back to their unit.
Figures figures_of(const Progress& progress, double target_scale);
std::string describe(const Figures& figures);

struct Result {
  int world_size = 0;
  std::string backend;
  Device device = Device::cpu;
  std::string sync;
  SumOrder sum_order = SumOrder::fixed;
  Progress progress;
  Figures figures;
  double samples_per_second = 0;
  std::int64_t peak_memory_mib = 0;  ///< Of the rank that took the most.
  std::string digest;
};

/// The result as one line of JSON.
std::string to_json(const Result& result);

/// The most memory that this process has had resident.
std::int64_t peak_memory_mib();

}  // namespace lockstep::program
