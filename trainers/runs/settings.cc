#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "trainers/agreement.h"
#include "trainers/batches.h"
#include "trainers/runs/checkpoint_file.h"

namespace lockstep::detail {
namespace {

/// The first difference in how the two runs read their data, which tells a user more than a changed
/// hash does. The hash does not even change if a table with no gaps gains or loses --missing fill.
std::optional<std::string> change_in_reading(const Recipe& of_checkpoint,
                                             const Recipe& of_job) try {
  using Field = Preprocessing::Field;
  const Preprocessing then = Preprocessing::from_json(of_checkpoint.preprocessing);
  const Preprocessing now = Preprocessing::from_json(of_job.preprocessing);
  if (!std::ranges::equal(then.fields, now.fields, {}, &Field::name, &Field::name))
    return std::nullopt;  // It is another table.
  const auto change = [](std::string_view what, std::string_view before, std::string_view after) {
    return fmt::format("{} was {} and is now {}", what, before, after);
  };
  if (then.target != now.target) return change("the target", quote(then.target), quote(now.target));
  constexpr std::array roles{"a number", "a category", "left out", "the target"};
  for (std::size_t i = 0; i < now.fields.size(); ++i) {
    const auto role = [&](const Preprocessing& preprocessing) {
      return roles.at(static_cast<std::size_t>(preprocessing.fields[i].role));
    };
    if (then.fields[i].role != now.fields[i].role)
      return change("column " + quote(now.fields[i].name), role(then), role(now));
  }
  const auto task = [](bool classifies) { return classifies ? "classification" : "regression"; };
  if (then.classifies() != now.classifies())
    return change("the task", task(then.classifies()), task(now.classifies()));
  if (then.fills_missing == now.fills_missing) return std::nullopt;
  const auto missing = [](bool fills) { return fills ? "fill" : "refuse or drop"; };
  return change("--missing", missing(then.fills_missing), missing(now.fills_missing));
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

Recipe recipe_of(const Trainer& trainer, const Dataset* test, const PreparedData* data,
                 Settings own) {
  std::vector<Setting> built_in = settings_of(trainer);
  built_in.push_back(
      {"data", "data",
       fmt::format("{} + {} samples{}", trainer.data().size(), test != nullptr ? test->size() : 0,
                   data != nullptr ? ", hash " + data->fingerprint : "")});
  if (const std::optional<std::int64_t> patience = trainer.options().patience)
    built_in.push_back({"--patience", "patience", std::to_string(*patience)});
  for (const Setting& setting : built_in) {
    if (setting.is_kept && !own.emplace(setting.flag, setting.value).second)
      bad_argument("the setting '{}' is Lockstep's own; give yours another name", setting.flag);
  }
  std::string parameters;
  for (const nn::Parameter* parameter : trainer.model().parameters())
    parameters += parameter->name() + to_string(parameter->shape());
  // Only these runs differ from those of releases that took a step on a tiny batch.
  const bool has_even_batches =
      !trainer.options().random_batches_per_epoch &&
      leaves_tiny_batch(trainer.data().size(), trainer.options().batch_size);
  return {std::move(own), data != nullptr ? data->preprocessing.to_json() : "",
          fingerprint(parameters),
          std::to_string(arithmetic_version) + (has_even_batches ? " with even batches" : "")};
}

std::string_view name_of_setting(std::string_view key) {
  return key == "random batches" ? "the number of steps in an epoch" : key;
}

bool overlook_other_samples(const Recipe& of_checkpoint, Recipe& of_job) {
  if (of_checkpoint.preprocessing.empty() != of_job.preprocessing.empty()) return false;
  if (!of_job.preprocessing.empty()) {
    Preprocessing then = Preprocessing::from_json(of_checkpoint.preprocessing);
    if (then.sample.axes() == 0)
      then.sample = Preprocessing::from_json(of_job.preprocessing).sample;
    if (then.to_json() != of_job.preprocessing) return false;
  }
  const Settings before = of_job.settings;
  for (const char* name : {"data", "random batches", "the hash of the tokens"}) {
    if (of_checkpoint.settings.contains(name))
      of_job.settings[name] = of_checkpoint.settings.at(name);
  }
  return of_job.settings != before;
}

Warnings compare_for_resume(const Recipe& of_checkpoint, const Recipe& of_job,
                            const std::string& folder) {
  const Settings& then = of_checkpoint.settings;
  const Settings& now = of_job.settings;
  Warnings warnings;
  if (of_checkpoint.arithmetic != of_job.arithmetic) {
    warnings.push_back(fmt::format(
        "the checkpoint was computed with {}, and this Lockstep has version {}. The run goes on, "
        "but its digest will differ from that of a run made with either alone",
        of_checkpoint.arithmetic.empty()
            ? "an older arithmetic"
            : "version " + quote(of_checkpoint.arithmetic) + " of the arithmetic",
        of_job.arithmetic));
  }
  std::vector<std::string> differences;
  const std::optional<std::string> in_reading = change_in_reading(of_checkpoint, of_job);
  if (in_reading) differences.push_back(*in_reading);
  const auto counts_in = [](const std::string& data) { return data.substr(0, data.find(',')); };
  for (const auto& [name, value] : now) {
    const std::string before = then.contains(name) ? then.at(name) : "not given";
    if (before == value) continue;
    if (name == "--device") {
      if (now.at("--sum-order") == "any") {
        warnings.push_back(
            fmt::format("the run began on {} and goes on on {}, so under --sum-order any its "
                        "digest will be another",
                        before, value));
      }
    } else if (name == "--patience" && then.contains(name) &&
               parse_number<std::int64_t>(value) > parse_number<std::int64_t>(before)) {
      continue;  // The run then ends as if it had always had that patience.
    } else if ((name == "--epochs" || name == "--total-steps") && then.contains(name) &&
               parse_number<std::int64_t>(value) > parse_number<std::int64_t>(before)) {
      if (now.at("--schedule") != "constant") {
        warnings.push_back(fmt::format(
            "{} {} stretches a schedule that spanned {}, so the learning rate rises again", name,
            value, before));
      }
    } else if (name != "data" || !in_reading || counts_in(before) != counts_in(value)) {
      differences.push_back(
          fmt::format("{} was {} and is now {}", name_of_setting(name), before, value));
    }
  }
  for (const auto& [name, value] : then) {
    if (!now.contains(name))
      differences.push_back(
          fmt::format("{} was {} and is now not given", name_of_setting(name), value));
  }
  // Any setting that differs says more, and older checkpoints lack this.
  if (differences.empty() && !of_checkpoint.parameters.empty() &&
      of_checkpoint.parameters != of_job.parameters)
    differences.emplace_back("the model's parameters had other names or shapes");
  if (!differences.empty()) {
    bad_input(
        "cannot resume {} with what would change its result: {}. Give it the run's own flags and "
        "data, or choose another folder",
        folder, fmt::join(differences, "; "));
  }
  return warnings;
}

}  // namespace lockstep::detail
