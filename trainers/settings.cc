#include "trainers/settings.h"

#include <algorithm>

#include <lockstep/tensor/ops.h>

#include "trainers/checks.h"

namespace lockstep::detail {
namespace {

template <class Value>
std::optional<std::string> as_text(const Value& value) {
  return fmt::format("{}", value);
}

template <class Value>
std::optional<std::string> as_text(const std::optional<Value>& value) {
  return value ? as_text(*value) : std::nullopt;
}

}  // namespace

// The keys and the form of their values are part of the checkpoint format. A checkpoint leaves out
// a setting that has no value. So give a new setting no value at its default, and older checkpoints
// still resume.
std::vector<Setting> settings_of(const Trainer& trainer, const std::string& data) {
  using enum OnResume;
  const TrainerOptions& options = trainer.options();
  const nn::Schedule& rate = options.learning_rate;
  const nn::Model& model = trainer.model();
  const std::int64_t samples = trainer.data().size();
  return {
      {"version of the arithmetic", as_text(arithmetic_version), is_free},
      {"patience", as_text(options.patience), may_rise, "--patience", "TrainerOptions::patience"},
      {"number of training samples", as_text(samples), is_origin},
      {"data", data, is_of_samples, "data"},
      {"hash of the tokens", {}, is_of_samples, "the hash of the tokens"},  // A program gives it.
      {"batch size", as_text(options.batch_size), must_match, "--batch-size",
       "TrainerOptions::batch_size"},
      // All batch sizes beyond the data's size give the same batches.
      {"batch size", as_text(std::min(options.batch_size, samples)), is_origin},
      {"number of micro-batches", as_text(trainer.micro_batches()), must_match, "--micro-batches",
       "TrainerOptions::micro_batches"},
      {"total steps", as_text(options.total_steps), may_stretch, "--total-steps",
       "TrainerOptions::total_steps"},
      {"random batches in an epoch", as_text(options.random_batches_per_epoch), is_of_samples,
       "random batches", "TrainerOptions::random_batches_per_epoch"},
      {"number of epochs", options.total_steps ? std::nullopt : as_text(options.epochs),
       may_stretch, "--epochs", "TrainerOptions::epochs"},
      {"final learning rate", rate.floor == 0 ? std::nullopt : as_text(rate.floor), must_match,
       "--final-lr", "nn::Schedule::floor"},
      {"learning rate", as_text(rate.peak), must_match, "--lr", "nn::Schedule::peak"},
      {"schedule", rate.decay == nn::Schedule::Decay::cosine ? "cosine" : "constant", must_match,
       "--schedule", "nn::Schedule::decay"},
      {"number of warm-up steps", as_text(rate.warmup_steps), must_match, "--warmup-steps",
       "nn::Schedule::warmup_steps"},
      {"norm to clip to", as_text(options.clip_norm).value_or("none"), must_match, "--clip-norm",
       "TrainerOptions::clip_norm"},
      {"seed", as_text(options.seed), is_origin, "--seed", "TrainerOptions::seed"},
      {"sum order", as_text(to_string(options.sum_order)), must_match, "--sum-order",
       "TrainerOptions::sum_order"},
      {"device", as_text(to_string(model.device())), is_device, "--device", "nn::Model::device"},
      {"number of steps", as_text(trainer.progress().total_steps), is_free},
      {"number of slices", model.slices() == 1 ? std::nullopt : as_text(model.slices()), must_match,
       "--slices", "nn::Slices::count"},
      {"choice to verify", options.verify ? "yes" : "no", is_free},
      {"number of weights", as_text(model.length()), is_free},
      {"number of parameters", as_text(model.parameters().size()), is_origin}};
}

Setting row_of(const std::vector<Setting>& table, const std::string& key) {
  const auto found = key.empty() ? table.end() : std::ranges::find(table, key, &Setting::key);
  Setting row = found == table.end() ? Setting{} : *found;
  if (row.option.empty()) row.option = key;
  return row;
}

Settings settings_to_report(const Trainer& trainer, Settings stored) {
  // In the checkpoint format a run has a momentum under either optimiser, but AdamW does not use
  // it.
  if (stored.contains("--optimizer") && stored.at("--optimizer") == "adamw")
    stored.erase("--momentum");
  const std::vector<Setting> table = settings_of(trainer);
  Settings named;
  for (const auto& [key, value] : stored) named[row_of(table, key).option] = value;
  return named;
}

void check_members_agree(const Group& group, const Trainer& trainer) {
  Facts facts;
  for (const Setting& setting : settings_of(trainer))
    facts.emplace_back(setting.name, setting.value.value_or("none"));
  facts.emplace_back("initial weights", hash_of_weights(trainer.model()).first);
  check_agreement(group, facts, "Give every rank the same data, model, seed and settings.");
}

Settings origin_of(const Trainer& trainer) {
  Settings origin;
  for (const Setting& setting : settings_of(trainer)) {
    if (setting.rule == OnResume::is_origin) origin[setting.name] = setting.value.value_or("none");
  }
  const std::vector<const nn::Parameter*>& parameters = trainer.model().parameters();
  for (std::size_t i = 0; i < parameters.size(); ++i)
    origin[fmt::format("shape of parameter {}", i)] = to_string(parameters[i]->shape());
  return origin;
}

}  // namespace lockstep::detail
