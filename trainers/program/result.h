#pragma once

#include <cstdint>
#include <string>

#include <lockstep/trainers/trainer.h>

namespace lockstep::program {

struct Result {
  int world_size = 0;
  std::string backend;
  Device device = Device::cpu;
  std::string sync;
  SumOrder sum_order = SumOrder::fixed;
  Progress progress;
  double samples_per_second = 0;
  std::int64_t peak_memory_mib = 0;  ///< Of the rank that took the most.
  std::string digest;
};

/// The result as one line of JSON.
std::string to_json(const Result& result);

/// The most memory that this process has had resident.
std::int64_t peak_memory_mib();

}  // namespace lockstep::program
