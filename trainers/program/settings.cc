#include "trainers/program/settings.h"

#include <fmt/ranges.h>

#include "comm/errors.h"
#include "comm/text.h"
#include "trainers/agreement.h"

namespace lockstep::program {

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

detail::Notes compare_for_resume(const Settings& then, const Settings& now,
                                 const std::string& folder) {
  detail::Notes notes;
  std::vector<std::string> differences;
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
    } else {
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
