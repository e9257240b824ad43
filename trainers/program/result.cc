#include "trainers/program/result.h"

#include <sys/resource.h>

#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace lockstep::program {

Figures figures_of(const Progress& progress, double target_scale) {
  const Evaluation test = progress.test.value_or(Evaluation{});
  return {{"train_loss", progress.epoch_loss},
          {"test_loss", test.loss},
          {test.accuracy ? "test_accuracy" : "test_rmse",
           test.accuracy.value_or(std::sqrt(test.loss) * target_scale)}};
}

std::string describe(const Figures& figures) {
  return fmt::format("loss {:.4f}  test loss {:.4f}  {}", figures.at("train_loss"),
                     figures.at("test_loss"),
                     figures.contains("test_rmse")
                         ? fmt::format("test rmse {:.5g}", figures.at("test_rmse"))
                         : fmt::format("test accuracy {:.2f}%", 100 * figures.at("test_accuracy")));
}

std::string to_json(const Result& result) {
  const Progress& progress = result.progress;
  nlohmann::ordered_json json;
  json["world_size"] = result.world_size;
  json["backend"] = result.backend;
  json["device"] = to_string(result.device);
  json["sync"] = result.sync;
  json["sum_order"] = to_string(result.sum_order);
  json["steps"] = progress.steps;
  json["test_samples"] = progress.test.value_or(Evaluation{}).samples;
  for (const auto& [name, value] : result.figures) json[name] = value;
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
