#include "trainers/program/result.h"

#include <sys/resource.h>

#include <cmath>

#include <nlohmann/json.hpp>

namespace lockstep::program {

std::string to_json(const Result& result) {
  const Progress& progress = result.progress;
  const Evaluation test = progress.test.value_or(Evaluation{});
  nlohmann::ordered_json json;
  json["world_size"] = result.world_size;
  json["backend"] = result.backend;
  json["device"] = to_string(result.device);
  json["sync"] = result.sync;
  json["sum_order"] = to_string(result.sum_order);
  json["steps"] = progress.steps;
  json["train_loss"] = progress.epoch_loss;
  json["test_samples"] = test.samples;
  json["test_loss"] = test.loss;
  if (test.accuracy) json["test_accuracy"] = *test.accuracy;
  json["samples_per_second"] = std::llround(result.samples_per_second);
  json["peak_memory_mib"] = result.peak_memory_mib;
  json["digest"] = result.digest;
  return json.dump();
}

std::int64_t peak_memory_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return (usage.ru_maxrss + 1023) / 1024;
}

}  // namespace lockstep::program
