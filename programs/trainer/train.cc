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

PreparedData load_data(const Group& world, DataRequest request,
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
  return readers == world.size() ? read_data(world, request) : read_data(request);
}

// Checkpoints keep these names and values, so neither may change its form. A setting that is
// added must be left out at its default, since older checkpoints lack it.
std::map<std::string, std::string> settings_of(const Flags& flags, const Architecture& architecture,
                                               const std::optional<InitialModel>& initial) {
  const std::span hidden(architecture.widths.begin() + 1, architecture.widths.end() - 1);
  return {{"--init", initial ? "hash " + fingerprint(initial->weights) : "none"},
          {"--hidden", hidden.empty() ? "none" : fmt::format("{}", fmt::join(hidden, ","))},
          {"--activation", architecture.activation},
          {"--dropout", fmt::format("{}", architecture.dropout)},
          {"--optimizer", flags.optimizer},
          {"--momentum", fmt::format("{}", flags.momentum)},
          {"--weight-decay", fmt::format("{}", flags.weight_decay)}};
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
  for (const auto& [name, value] : result.figures) json[name] = value;
  json["samples_per_second"] = std::llround(result.samples_per_second);
  json["peak_memory_mib"] = result.peak_memory_mib;
  json["digest"] = result.digest;
  return json.dump();
}

}  // namespace

void train_command(const Group& world, Flags flags) {
  TrainingRun run(world, flags.run);
  TrainerOptions& options = flags.training;
  if (!options.micro_batches && run.resumed_settings().contains("--micro-batches"))
    options.micro_batches = number_in<int>(run.resumed_settings().at("--micro-batches"));

  const std::optional<InitialModel> initial = read_initial_model(flags, world.rank() == 0);
  PreparedData data = load_data(world, flags.data, initial);
  const Architecture architecture =
      choose_architecture(flags, data.preprocessing.inputs, data.preprocessing.outputs, initial);
  check_model_fits(flags, architecture.widths, world);
  nn::Model model = make_model(architecture, options.seed, world.device(), initial);
  if (world.device() == Device::cuda) {
    data.train.move_to_gpu_if_it_fits();
    data.test.move_to_gpu_if_it_fits();
  }
  const nn::CrossEntropy cross_entropy;
  const nn::MeanSquaredError squared_error;
  const nn::Loss& loss =
      data.preprocessing.classifies() ? static_cast<const nn::Loss&>(cross_entropy) : squared_error;
  const std::unique_ptr<nn::Optimizer> optimizer = make_optimizer(flags);
  Trainer trainer(world, model, loss, *optimizer, data.train, options);

  const RunResult result =
      run.fit(trainer, data,
              {.settings = settings_of(flags, architecture, initial),
               .model_metadata = architecture.metadata(),
               .summary = summarise(world, flags, architecture, model.weights().elements(), data),
               .warnings = find_waste(world.size(), trainer, options),
               .command = flags.command_line});
  if (world.rank() == 0)
    fmt::print("{}\n", flags.json ? to_json(world, options, result) : "digest " + result.digest);
}

}  // namespace lockstep::program
