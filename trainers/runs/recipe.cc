// Recording what decides a run's result, and judging whether a checkpoint is of the same run.
#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "trainers/runs/checkpoint_file.h"
#include "trainers/sampler.h"

namespace lockstep::detail {
namespace {

std::string change(std::string_view what, std::string_view before, std::string_view after) {
  return fmt::format("{} was {} and is now {}", what, before, after);
}

/// The first difference in how the two runs read their data, which tells a user more than a changed
/// hash does. The hash does not even change if a table with no gaps starts or stops filling them.
std::optional<std::string> change_in_reading(const Recipe& of_checkpoint,
                                             const Recipe& of_job) try {
  using Field = Preprocessing::Field;
  const Preprocessing then = Preprocessing::from_json(of_checkpoint.preprocessing);
  const Preprocessing now = Preprocessing::from_json(of_job.preprocessing);
  if (!std::ranges::equal(then.fields, now.fields, {}, &Field::name, &Field::name))
    return std::nullopt;  // It is another table.
  if (then.target != now.target) return change("the target", quote(then.target), quote(now.target));
  constexpr std::array roles{"a number", "a category", "left out", "the target"};
  for (std::size_t i = 0; i < now.fields.size(); ++i) {
    const std::string_view before = roles.at(static_cast<std::size_t>(then.fields[i].role));
    const std::string_view after = roles.at(static_cast<std::size_t>(now.fields[i].role));
    if (before != after) return change("column " + quote(now.fields[i].name), before, after);
  }
  const auto task = [](bool classifies) { return classifies ? "classification" : "regression"; };
  if (then.classifies() != now.classifies())
    return change("the task", task(then.classifies()), task(now.classifies()));
  if (then.fills_missing == now.fills_missing) return std::nullopt;
  const auto missing = [](bool fills) { return fills ? "fill" : "refuse or drop"; };
  return change("DataRequest::missing", missing(then.fills_missing), missing(now.fills_missing));
} catch (const Error&) {
  return std::nullopt;
}

/// Whether the model takes the samples of both in the same way.
bool prepare_alike(const Recipe& of_checkpoint, const Recipe& of_job) {
  if (of_checkpoint.preprocessing.empty() || of_job.preprocessing.empty())
    return of_checkpoint.preprocessing == of_job.preprocessing;
  Preprocessing then = Preprocessing::from_json(of_checkpoint.preprocessing);
  const Preprocessing now = Preprocessing::from_json(of_job.preprocessing);
  if (then.sample.axes() == 0) then.sample = now.sample;
  then.from_pictures = now.from_pictures;  // The same pixels may come as arrays.
  return then.to_json() == of_job.preprocessing;
}

bool has_risen(const std::string& before, const std::string& after) {
  const std::optional<std::int64_t> old = parse_number<std::int64_t>(before);
  return old && parse_number<std::int64_t>(after) > old;
}

}  // namespace

std::string hash_of_parameters(const nn::Model& model) {
  std::string parameters;
  for (const nn::Parameter* parameter : model.parameters())
    parameters += parameter->name() + to_string(parameter->shape());
  return fingerprint(parameters);
}

Recipe recipe_of(const Trainer& trainer, const Dataset* test, const PreparedData* data,
                 Settings own) {
  const std::string samples =
      fmt::format("{} + {} samples{}", trainer.data().size(), test != nullptr ? test->size() : 0,
                  data != nullptr ? ", hash " + data->fingerprint : "");
  for (const Setting& setting : settings_of(trainer, samples)) {
    if (setting.value && !setting.key.empty() && !own.emplace(setting.key, *setting.value).second)
      bad_argument("the setting '{}' is Lockstep's own; give yours another name", setting.key);
  }
  // Only these runs differ from those of releases that took a step on a tiny batch.
  const bool has_even_batches =
      !trainer.options().random_batches_per_epoch &&
      leaves_tiny_batch(trainer.data().size(), trainer.options().batch_size);
  return {std::move(own), data != nullptr ? data->preprocessing.to_json() : "",
          hash_of_parameters(trainer.model()),
          std::to_string(arithmetic_version) + (has_even_batches ? " with even batches" : "")};
}

Warnings compare_for_resume(const Trainer& trainer, const Recipe& then, Recipe& now,
                            bool only_writes_model, const std::string& folder) {
  using enum OnResume;
  Warnings warnings;
  if (then.arithmetic != now.arithmetic) {
    warnings.push_back(fmt::format(
        "the checkpoint was computed with {} arithmetic, version {}, and this Lockstep has version "
        "{}. The run goes on, but its digest will differ from that of a run made with either alone",
        then.arithmetic < now.arithmetic ? "an older" : "another", quote(then.arithmetic),
        now.arithmetic));
  }
  std::vector<std::string> differences;
  const std::optional<std::string> in_reading = change_in_reading(then, now);
  if (in_reading) differences.push_back(*in_reading);
  // Or else a run whose data is lost, or is now read in another way, could never give its model.
  const bool takes_other_samples = only_writes_model && prepare_alike(then, now);
  bool has_other_samples = false;
  const auto counts_in = [](const std::string& data) { return data.substr(0, data.find(',')); };

  const std::vector<Setting> table = settings_of(trainer);
  Settings of_either = now.settings;
  of_either.insert(then.settings.begin(), then.settings.end());
  for (const auto& [key, unused] : of_either) {
    const std::string before = then.settings.contains(key) ? then.settings.at(key) : "not given";
    const std::string after = now.settings.contains(key) ? now.settings.at(key) : "not given";
    const Setting row = row_of(table, key);
    if (before == after || (row.rule == may_rise && has_risen(before, after))) continue;
    if (row.rule == is_device) {
      if (trainer.options().sum_order == SumOrder::fixed) continue;
      warnings.push_back(
          fmt::format("the run began on {} and goes on on {}, so under TrainerOptions::sum_order = "
                      "any its digest will be another",
                      before, after));
    } else if (row.rule == may_stretch && has_risen(before, after)) {
      if (trainer.options().learning_rate.decay != nn::Schedule::Decay::cosine) continue;
      warnings.push_back(fmt::format(
          "{} = {} stretches a schedule that spanned {}, so the learning rate rises again",
          row.option, after, before));
    } else if (row.rule == is_of_samples && takes_other_samples && then.settings.contains(key)) {
      now.settings[key] = before;
      has_other_samples = true;
    } else if (key != "data" || !in_reading || counts_in(before) != counts_in(after)) {
      differences.push_back(change(row.option, before, after));
    }
  }
  if (has_other_samples) {
    warnings.emplace_back(
        "the data is not what the run began with. No step is taken, so its model is written all "
        "the same, and scored on this data");
  }
  // Any setting that differs says more than this does.
  if (differences.empty() && !then.parameters.empty() && then.parameters != now.parameters)
    differences.emplace_back("the model's parameters had other names or shapes");
  if (!differences.empty()) {
    bad_input(
        "cannot resume {} with what would change its result: {}. Give it the run's own settings "
        "and data, or choose another folder",
        folder, fmt::join(differences, "; "));
  }
  return warnings;
}

}  // namespace lockstep::detail
