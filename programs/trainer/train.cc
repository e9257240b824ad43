// What the training of every model has in common.
#include <cmath>
#include <memory>

#include <nlohmann/json.hpp>

#include "programs/common/input.h"
#include "programs/trainer/commands.h"

namespace lockstep::program {
namespace {

std::string to_json(const Group& world, const Flags& flags, const RunResult& result) {
  nlohmann::ordered_json json{
      {"world_size", world.size()},
      {"backend", world.backend()},
      {"device", to_string(world.device())},
      {"sync", flags.training.sync},
      {"sum_order", to_string(flags.training.sum_order)},
      {"steps", result.progress.steps},
      {"test_samples", result.progress.test.value_or(Evaluation{}).samples}};
  if (result.progress.best_epoch > 0) json["best_epoch"] = result.progress.best_epoch;
  for (const auto& [name, value] : result.figures) json[name] = value;
  json["samples_per_second"] = std::llround(result.samples_per_second);
  if (const std::optional<std::int64_t> tokens = flags.shape.context)
    json["tokens_per_second"] =
        std::llround(result.samples_per_second * static_cast<double>(*tokens));
  json["peak_memory_mib"] = result.peak_memory_mib;
  json["digest"] = result.digest;
  return json.dump();
}

/// The default cannot grow with the world size, since the digest depends on it. Nor can a run
/// change the number later, so the user must choose before it begins.
void refuse_idle_ranks(int ranks, const TrainerOptions& options) {
  if (options.micro_batches || ranks <= micro_batches_of(options, ranks)) return;
  bad_input(
      "{0} ranks are more than the default of {1} micro-batches can keep busy. Give "
      "--micro-batches "
      "{0}{2}, and keep that at every world size, since the digest depends on it",
      ranks, micro_batches_of(options, ranks),
      options.batch_size < ranks ? fmt::format(" and a --batch-size of at least {}", ranks) : "");
}

}  // namespace

std::unique_ptr<nn::Optimizer> make_optimizer(const Flags& flags, const nn::NoDecay& no_decay) {
  if (flags.optimizer == "adamw") {
    return std::make_unique<nn::AdamW>(
        nn::AdamWOptions{.beta2 = flags.beta2, .weight_decay = flags.weight_decay}, no_decay);
  }
  return std::make_unique<nn::SGD>(nn::SGDOptions{flags.momentum, flags.weight_decay}, no_decay);
}

// Checkpoints keep the settings' names and values, so neither may change its form. A setting that
// is added must be left out at its default, since older checkpoints lack it.
RunDescription describe_run(const Group& world, const Flags& flags, const Trainer& trainer,
                            std::string_view model, std::string_view data) {
  RunDescription description{
      .settings = {{"--init",
                    flags.init ? "hash " + fingerprint(trainer.model().weights()) : "none"},
                   {"--optimizer", flags.optimizer},
                   {"--momentum", fmt::format("{}", flags.momentum)},
                   {"--weight-decay", fmt::format("{}", flags.weight_decay)}},
      .summary = {fmt::format(
          "{} {} on {}, {}, {} sync{} | {}, {} weights | {}", world.size(),
          world.size() == 1 ? "rank" : "ranks", world.backend(), to_string(world.device()),
          flags.training.sync, flags.training.sum_order == SumOrder::any ? " in any order" : "",
          model, fmt::group_digits(trainer.model().weights().elements()), data)},
      .warnings = flags.warnings,
      .command = flags.command_line};
  if (!flags.run.folder)
    description.summary.emplace_back("no --out was given, so the model will not be saved");
  if (flags.model != "mlp") description.settings["--model"] = flags.model;
  if (flags.optimizer == "adamw" && flags.beta2 != nn::AdamWOptions{}.beta2)
    description.settings["--beta2"] = fmt::format("{}", flags.beta2);
  std::ranges::copy(find_waste(world.size(), trainer), std::back_inserter(description.warnings));
  return description;
}

void train_command(const Group& world, Flags flags) {
  TrainingRun run(world, flags.run);
  const Settings& resumed = run.resumed_settings();
  if (!resumed.empty()) {
    const std::string model = resumed.contains("--model") ? resumed.at("--model") : "mlp";
    if (model != flags.model) {
      bad_input("cannot resume {}: --model was {} and is now {}. Give it the run's own flags",
                flags.run.folder.value_or("").string(), model, flags.model);
    }
    if (!flags.training.micro_batches && resumed.contains("--micro-batches"))
      flags.training.micro_batches = number_in<int>(resumed.at("--micro-batches"));
  }
  refuse_idle_ranks(world.size(), flags.training);
  const RunResult result =
      flags.model == "gpt" ? train_gpt(world, flags, run) : train_network(world, flags, run);
  if (world.rank() == 0)
    print_result((flags.json ? to_json(world, flags, result) : "digest " + result.digest) + "\n");
}

}  // namespace lockstep::program
