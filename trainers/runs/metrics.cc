#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <fstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/wire.h"
#include "trainers/runs/report.h"

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view events_suffix = ".lockstep";

double wall_time() { return Seconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

/// Nothing for a line that a kill has torn.
std::optional<Metric> parse_metric(const std::string& line) try {
  auto values = nlohmann::json::parse(line).get<Figures>();
  const auto take = [&](const char* name) {
    const double value = values.at(name);
    values.erase(name);
    return value;
  };
  return Metric{std::llround(take("step")), std::llround(take("epoch")), take("time"), values};
} catch (const std::exception&) {
  return std::nullopt;
}

// TensorBoard's file is a series of records, each of which frames one protobuf Event. Six fields
// are too few to take on a protobuf library.
std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(int number, std::int64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, double value) {
  return varint((number << 3) | 1) + wire::encode(value);
}
std::string field(int number, float value) {
  return varint((number << 3) | 5) + wire::encode(value);
}
std::string field(int number, const std::string& bytes) {
  return varint((number << 3) | 2) + varint(bytes.size()) + bytes;
}

/// `bytes`, and then their masked CRC-32C.
std::string checked(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78);
  }
  return bytes + wire::encode<std::uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8);
}

std::string record(const std::string& event) {
  return checked(wire::encode<std::uint64_t>(event.size())) + checked(event);
}

}  // namespace

void MetricsLog::open(const fs::path& folder, const Trainer& trainer) {
  const std::int64_t steps = trainer.progress().steps;
  lines_ = std::make_unique<NewFile>(folder / "metrics.jsonl");
  events_ = std::make_unique<NewFile>(
      folder / fmt::format("events.out.tfevents.{:.6f}{}", wall_time(), events_suffix));
  events_->write(record(field(1, wall_time()) + field(3, std::string("brain.Event:2"))));
  std::ifstream earlier(folder / "metrics.jsonl");
  for (std::string line; std::getline(earlier, line);) {
    if (const std::optional<Metric> metric = parse_metric(line); metric && metric->step <= steps)
      add(*metric);
  }
  if (!earlier.eof() && errno != ENOENT)
    bad_input("{} cannot be read: {}", (folder / "metrics.jsonl").string(), last_system_error());
  lines_->commit();

  // One file of events with the whole history, so that no step shows twice.
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("events.out.tfevents.") && name.ends_with(events_suffix))
      fs::remove(entry, ignored);
  }
  events_->commit();

  // Another rank may have finished a step that rank 0 did not live to log.
  if (is_due(trainer) && (history_.empty() || history_.back().step < steps)) add_step(trainer, 0);
}

bool MetricsLog::is_due(const Trainer& trainer) {
  const std::int64_t interval =
      std::min(trainer.steps_per_epoch() / 20, trainer.scheduled_steps() / 400);
  return trainer.progress().steps % std::clamp<std::int64_t>(interval, 1, 100) == 0;
}

void MetricsLog::add_step(const Trainer& trainer, double gradient_norm) {
  const Progress& progress = trainer.progress();
  // Until the first loss has come back from a GPU, there is none.
  if (!lines_ || progress.batch_loss == 0) return;
  Figures figures{{"batch_loss", progress.batch_loss},
                  {"learning_rate", trainer.options().learning_rate.at(progress.steps - 1,
                                                                       trainer.scheduled_steps())}};
  if (gradient_norm != 0) figures["gradient_norm"] = gradient_norm;
  add({progress.steps, progress.epoch, wall_time(), std::move(figures)});
}

void MetricsLog::add_epoch(const Progress& progress, Figures figures) {
  // After a regrouping, the epoch may have been ended before.
  if (history_.empty() || history_.back().step != progress.steps ||
      !history_.back().values.contains("train_loss"))
    add({progress.steps, progress.epoch, wall_time(), std::move(figures)});
}

void MetricsLog::add(Metric metric) {
  std::erase_if(metric.values, [](const auto& entry) { return !std::isfinite(entry.second); });
  history_.push_back(metric);
  if (!lines_) return;
  nlohmann::ordered_json line{
      {"step", metric.step}, {"epoch", metric.epoch}, {"time", metric.time}};
  std::string summary;
  for (const auto& [name, value] : metric.values) {
    line[name] = value;
    summary += field(1, field(1, name) + field(2, static_cast<float>(value)));
  }
  lines_->write(line.dump() + "\n");
  events_->write(record(field(1, metric.time) + field(2, metric.step) + field(5, summary)));
}

}  // namespace lockstep::detail
