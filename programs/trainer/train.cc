#include <cmath>
#include <memory>

#include <nlohmann/json.hpp>

#include <lockstep/lockstep.h>

#include "programs/common/input.h"
#include "programs/trainer/commands.h"

namespace lockstep::program {
namespace {

std::unique_ptr<nn::Optimizer> make_optimizer(const Flags& flags) {
  if (flags.optimizer == "adamw") {
    return std::make_unique<nn::AdamW>(nn::AdamWOptions{.weight_decay = flags.weight_decay});
  }
  return std::make_unique<nn::SGD>(nn::SGDOptions{flags.momentum, flags.weight_decay});
}

// A setting that runs of the first release lack. It says by which rules the data was read.
constexpr const char* reading_rules = "reading rules";

PreparedData load_data(const Group& world, DataRequest request, const TrainingRun& run,
                       const std::optional<InitialModel>& initial) {
  // Reading together is a collective. If only some ranks have --data, TrainingRun will say so.
  int readers = request.path.empty() ? 0 : 1;
  world.all_reduce(readers);
  if (request.path.empty()) {
    const LabelledData spirals = make_spirals();
    return {{.labels = {"0", "1", "2"}, .inputs = 2, .outputs = spirals.classes, .scalings = {{}}},
            spirals.train,
            spirals.test,
            {},
            "spirals"};
  }
  if (initial) request.preprocessing = initial->preprocessing;
  if (world.rank() == 0 && request.preprocessing &&
      (request.target || request.classifies || !request.ignored.empty() ||
       !request.categorical.empty())) {
    print_warning(
        "the model of --init decides the task and the columns' roles, so flags for those are not "
        "used");
  }
  if (request.as_first_release) request.preprocessing = run.resumed_preprocessing();
  return readers == world.size() ? read_data(world, request) : read_data(request);
}

// Checkpoints keep these names and values, so neither may change its form. A setting that is
// added must be left out at its default, since older checkpoints lack it.
Settings settings_of(const Flags& flags, const Architecture& architecture,
                     const std::optional<InitialModel>& initial, bool is_length_chosen) {
  const std::span hidden(architecture.widths.begin() + 1, architecture.widths.end() - 1);
  Settings settings{
      {"--init", initial ? "hash " + fingerprint(initial->weights) : "none"},
      {"--hidden", hidden.empty() ? "none" : fmt::format("{}", fmt::join(hidden, ","))},
      {"--activation", architecture.activation},
      {"--dropout", fmt::format("{}", architecture.dropout)},
      {"--optimizer", flags.optimizer},
      {"--momentum", fmt::format("{}", flags.momentum)},
      {"--weight-decay", fmt::format("{}", flags.weight_decay)}};
  if (!flags.data.as_first_release) settings[reading_rules] = "2";
  if (is_length_chosen) settings[chosen_length] = "chosen by the trainer";
  return settings;
}

std::string describe_length(const Trainer& trainer, std::int64_t samples, bool is_chosen) {
  const TrainerOptions& options = trainer.options();
  const std::string plan =
      fmt::format("{}training for {}{} epochs in batches of {}{}",
                  is_chosen ? "no --epochs was given, so " : "", options.patience ? "up to " : "",
                  options.epochs, options.batch_size,
                  options.clip_norm ? fmt::format(" with --clip-norm {}", *options.clip_norm) : "");
  if (!options.patience)
    return plan + "; there are too few samples to set any aside and stop early";
  return fmt::format(
      "{}, until the loss on {} samples that are set aside has not improved for {} epochs", plan,
      fmt::group_digits(samples - trainer.data().size()), *options.patience);
}

std::string describe_baseline(const std::map<std::string, double>& figures) {
  if (figures.contains("baseline_rmse"))
    return fmt::format("always guessing the mean would have a test rmse of {:.5g}\n",
                       figures.at("baseline_rmse"));
  return fmt::format("always guessing the commonest class would have a test accuracy of {:.2f}%\n",
                     100 * figures.at("baseline_accuracy"));
}

/// The job, the model and the data, and then what was decided about a user's data.
std::vector<std::string> summarise(const Group& world, const Flags& flags,
                                   const Architecture& architecture, std::int64_t weights,
                                   const PreparedData& data) {
  const bool is_generated = flags.data.path.empty();
  std::vector lines{fmt::format(
      "{} {} on {}, {}, {} sync{} | {} {}, {} weights | {}, {} train + {} test", world.size(),
      world.size() == 1 ? "rank" : "ranks", world.backend(), to_string(world.device()),
      flags.training.sync, flags.training.sum_order == SumOrder::any ? " in any order" : "",
      fmt::join(architecture.widths, "-"),
      architecture.widths.size() == 2 ? "linear" : architecture.activation,
      fmt::group_digits(weights), is_generated ? "spirals" : flags.data.path,
      fmt::group_digits(data.train.size()), fmt::group_digits(data.test.size()))};
  if (!is_generated) lines.push_back(data.preprocessing.describe());
  if (!data.preprocessing.fields.empty() && !flags.data.target && !flags.init)
    lines.back() += " | no --target was given";
  return lines;
}

std::string to_json(const Group& world, const TrainerOptions& options, const RunResult& result) {
  nlohmann::ordered_json json{
      {"world_size", world.size()},
      {"backend", world.backend()},
      {"device", to_string(world.device())},
      {"sync", options.sync},
      {"sum_order", to_string(options.sum_order)},
      {"steps", result.progress.steps},
      {"test_samples", result.progress.test.value_or(Evaluation{}).samples}};
  if (result.progress.best_epoch > 0) json["best_epoch"] = result.progress.best_epoch;
  for (const auto& [name, value] : result.figures) json[name] = value;
  json["samples_per_second"] = std::llround(result.samples_per_second);
  json["peak_memory_mib"] = result.peak_memory_mib;
  json["digest"] = result.digest;
  return json.dump();
}

}  // namespace

void train_command(const Group& world, Flags flags) {
  TrainingRun run(world, flags.run);
  const Settings& resumed = run.resumed_settings();
  TrainerOptions& options = flags.training;
  if (!options.micro_batches && resumed.contains("--micro-batches"))
    options.micro_batches = number_in<int>(resumed.at("--micro-batches"));
  flags.data.as_first_release = !resumed.empty() && !resumed.contains(reading_rules);

  std::optional<InitialModel> initial = read_initial_model(flags, world.rank() == 0);
  PreparedData data = load_data(world, flags.data, run, initial);
  const bool is_length_chosen = choose_length(flags, data, resumed);
  const Architecture architecture =
      choose_architecture(flags, data.preprocessing.inputs, data.preprocessing.outputs, initial);
  check_model_fits(flags, architecture.widths, world);
  nn::Model model = make_model(architecture, options.seed, world.device(), initial);
  RunDescription description{
      .settings = settings_of(flags, architecture, initial, is_length_chosen),
      .model_metadata = architecture.metadata(),
      .summary = summarise(world, flags, architecture, model.weights().elements(), data),
      .warnings = flags.warnings,
      .command = flags.command_line};
  initial.reset();  // Its weights are as large as the model's.
  if (world.device() == Device::cuda) {
    data.train.move_to_gpu_if_it_fits();
    data.test.move_to_gpu_if_it_fits();
  }
  const std::unique_ptr<nn::Optimizer> optimizer = make_optimizer(flags);
  Trainer trainer(world, model, loss_for(data.preprocessing), *optimizer, data.train, options);
  if (is_length_chosen || options.patience)
    description.summary.push_back(
        describe_length(trainer, data.train.size(), is_length_chosen && !flags.has_epochs));
  std::ranges::copy(find_waste(world.size(), trainer, options),
                    std::back_inserter(description.warnings));

  const RunResult result = run.fit(trainer, data, description);
  if (world.rank() != 0) return;
  if (!flags.data.path.empty()) std::fputs(describe_baseline(result.figures).c_str(), stderr);
  print_result((flags.json ? to_json(world, options, result) : "digest " + result.digest) + "\n");
}

}  // namespace lockstep::program
