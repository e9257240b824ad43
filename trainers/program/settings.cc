#include "trainers/program/settings.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include <fmt/ranges.h>

#include "comm/errors.h"
#include "comm/text.h"
#include "trainers/agreement.h"
#include "trainers/data/encoding.h"

namespace lockstep::program {
namespace {

/// The first thing that the flags for the data made differ, which says more than its hash can.
/// The hash does not even change if a table with no gaps gains or loses --missing fill.
std::optional<std::string> change_in_reading(const Recipe& of_checkpoint,
                                             const Recipe& of_flags) try {
  using detail::quote;
  const detail::Schema then = detail::schema_from_json(of_checkpoint.preprocessing);
  const detail::Schema now = detail::schema_from_json(of_flags.preprocessing);
  if (!std::ranges::equal(then.fields, now.fields, {}, &detail::Field::name, &detail::Field::name))
    return std::nullopt;  // It is another table.
  const auto change = [](std::string_view what, std::string_view before, std::string_view after) {
    return fmt::format("{} was {} and is now {}", what, before, after);
  };
  if (then.target != now.target) return change("the target", quote(then.target), quote(now.target));
  constexpr std::array roles{"a number", "a category", "left out", "the target"};
  for (std::size_t i = 0; i < now.fields.size(); ++i) {
    const auto role = [&](const detail::Schema& schema) {
      return roles.at(static_cast<std::size_t>(schema.fields[i].role));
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
} catch (const std::invalid_argument&) {
  return std::nullopt;
}

}  // namespace

// Checkpoints keep these names and values, so neither may change its form. A setting that is
// added must be left out at its default, since older checkpoints lack it.
Settings settings_of(const Flags& flags, int micro_batches, const Architecture& architecture,
                     const detail::SharedData& data, const std::optional<SavedModel>& saved,
                     Device device) {
  const TrainerOptions& training = flags.training;
  const auto text = [](auto value) { return fmt::format("{}", value); };
  const std::span hidden(architecture.widths.begin() + 1, architecture.widths.end() - 1);
  return {{"data", fmt::format("{} + {} samples, hash {}", data.train.size(), data.test.size(),
                               data.fingerprint)},
          {"--init", saved ? "hash " + detail::fingerprint(saved->weights) : "none"},
          {"--hidden", hidden.empty() ? "none" : fmt::format("{}", fmt::join(hidden, ","))},
          {"--activation", architecture.activation},
          {"--dropout", text(architecture.dropout)},
          {"--optimizer", flags.optimizer},
          {"--lr", text(training.learning_rate.peak)},
          {"--momentum", text(flags.momentum)},
          {"--weight-decay", text(flags.weight_decay)},
          {"--schedule",
           training.learning_rate.decay == nn::Schedule::Decay::cosine ? "cosine" : "constant"},
          {"--warmup-steps", text(training.learning_rate.warmup_steps)},
          {"--clip-norm", training.clip_norm ? text(*training.clip_norm) : "none"},
          {"--batch-size", text(training.batch_size)},
          {"--micro-batches", text(micro_batches)},
          {"--sum-order", text(to_string(training.sum_order))},
          {"--epochs", text(training.epochs)},
          {"--seed", text(training.seed)},
          {"--device", text(to_string(device))}};
}

detail::Notes compare_for_resume(const Recipe& of_checkpoint, const Recipe& of_flags,
                                 const std::string& folder) {
  const Settings& then = of_checkpoint.settings;
  const Settings& now = of_flags.settings;
  detail::Notes notes;
  std::vector<std::string> differences;
  const std::optional<std::string> in_reading = change_in_reading(of_checkpoint, of_flags);
  if (in_reading) differences.push_back(*in_reading);
  const auto counts_in = [](const std::string& data) { return data.substr(0, data.find(',')); };
  for (const auto& [name, value] : now) {
    const std::string before = then.contains(name) ? then.at(name) : "unknown";
    if (before == value) continue;
    if (name == "--device") {
      notes.push_back(fmt::format(
          "the run began on {} and goes on on {}, so its digest will be another", before, value));
    } else if (name == "--epochs" && detail::parse_number<std::int64_t>(value) >
                                         detail::parse_number<std::int64_t>(before)) {
      if (now.at("--schedule") != "constant") {
        notes.push_back(fmt::format(
            "--epochs {} stretches a schedule that spanned {}, so the learning rate rises again",
            value, before));
      }
    } else if (name != "data" || !in_reading || counts_in(before) != counts_in(value)) {
      differences.push_back(fmt::format("{} was {} and is now {}", name, before, value));
    }
  }
  for (const auto& [name, value] : then) {
    if (!now.contains(name))
      differences.push_back(fmt::format("{} was {}, which takes a newer Lockstep", name, value));
  }
  if (!differences.empty()) {
    detail::bad_input(
        "cannot resume {} with what would change its result: {}. Give it the run's own flags and "
        "data, or choose another --out",
        folder, fmt::join(differences, "; "));
  }
  return notes;
}

}  // namespace lockstep::program
