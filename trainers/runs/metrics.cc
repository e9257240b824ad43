#include "trainers/runs/metrics.h"

#include <chrono>
#include <cmath>
#include <fstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view events_suffix = ".lockstep";

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Nothing for a line that a kill has torn.
std::optional<Metric> parse_metric(const std::string& line) try {
  auto values = nlohmann::json::parse(line).get<std::map<std::string, double>>();
  const auto take = [&](const char* name) {
    const double value = values.at(name);
    values.erase(name);
    return value;
  };
  return Metric{std::llround(take("step")), std::llround(take("epoch")), take("time"), values};
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace

MetricsLog::MetricsLog(const fs::path& folder, std::int64_t steps)
    : lines_(folder / "metrics.jsonl"),
      events_(folder / fmt::format("events.out.tfevents.{:.6f}{}", wall_time(), events_suffix)) {
  std::ifstream earlier(folder / "metrics.jsonl");
  for (std::string line; std::getline(earlier, line);) {
    if (const std::optional<Metric> metric = parse_metric(line); metric && metric->step <= steps)
      history_.push_back(*metric);
  }
  events_.write(tensorboard_start(wall_time()));
  for (const Metric& metric : history_) write(metric);
  lines_.commit();

  // One file of events with the whole history, so that no step shows twice.
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("events.out.tfevents.") && name.ends_with(events_suffix))
      fs::remove(entry, ignored);
  }
  events_.commit();
}

void MetricsLog::add(std::int64_t step, std::int64_t epoch, std::map<std::string, double> values) {
  std::erase_if(values, [](const auto& entry) { return !std::isfinite(entry.second); });
  write(history_.emplace_back(Metric{step, epoch, wall_time(), std::move(values)}));
}

bool MetricsLog::has_epoch_at(std::int64_t step) const {
  return !history_.empty() && history_.back().step == step &&
         history_.back().values.contains("train_loss");
}

void MetricsLog::write(const Metric& metric) {
  nlohmann::ordered_json line{
      {"step", metric.step}, {"epoch", metric.epoch}, {"time", metric.time}};
  for (const auto& [name, value] : metric.values) line[name] = value;
  lines_.write(line.dump() + "\n");
  events_.write(tensorboard_scalars(metric.time, metric.step, metric.values));
}

}  // namespace lockstep::detail
