// Training a perceptron or a CNN, on a table, on arrays or on pictures.
#include <lockstep/lockstep.h>

#include "programs/common/input.h"
#include "programs/trainer/commands.h"

namespace lockstep::program {
namespace {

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
  request.resumed = run.resumed_preprocessing();
  if (request.resumed && request.as_first_release)
    request.resumed->read_as = Preprocessing::Release::first;
  try {
    return readers == world.size() ? read_data(world, request) : read_data(request);
  } catch (const Error& error) {
    const std::filesystem::path ending = std::filesystem::path(request.path).extension();
    if (error.kind() != ErrorKind::input || (ending != ".txt" && ending != ".bin")) throw;
    bad_input("{}. To learn from a text or its tokens, add --model gpt", error.what());
  }
}

Settings settings_of(const Flags& flags, const Architecture& architecture, bool is_length_chosen) {
  const std::vector<std::int64_t> hidden = architecture.hidden();
  Settings settings{
      {"--hidden", hidden.empty() ? "none" : fmt::format("{}", fmt::join(hidden, ","))},
      {"--activation", architecture.activation},
      {"--dropout", fmt::format("{}", architecture.dropout)}};
  if (architecture.is_cnn()) settings["--channels"] = architecture.metadata().at("channels");
  if (!flags.data.as_first_release) settings[reading_rules] = "2";
  if (is_length_chosen) settings[chosen_length] = "chosen by the trainer";
  return settings;
}

ModelSize size_of(const Architecture& architecture) {
  const double weights = architecture.layers().count_weights();
  if (!architecture.is_cnn())
    return {fmt::format("a model of {}", fmt::join(architecture.widths, "-")), weights, 0,
            "--hidden"};
  // Each convolution's output, its gradient, and what pooling makes of those.
  auto pixels = static_cast<double>(architecture.image[0] * architecture.image[1]);
  double values = 0;
  for (const std::int64_t channels : architecture.channels)
    values += 2.5 * std::exchange(pixels, pixels / 4) * static_cast<double>(channels);
  return {"a " + architecture.describe(), weights, values, "--channels, --hidden, --image-size"};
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

}  // namespace

RunResult train_network(const Group& world, Flags& flags, TrainingRun& run) {
  const Settings& resumed = run.resumed_settings();
  flags.data.as_first_release = !resumed.empty() && !resumed.contains(reading_rules);
  std::optional<InitialModel> initial = read_initial_model(flags, world.rank() == 0);
  PreparedData data = load_data(world, flags.data, run, initial);
  const Preprocessing& how = data.preprocessing;
  const bool is_length_chosen = choose_length(flags, data, resumed);
  const Architecture architecture = choose_architecture(flags, how, initial);
  check_model_fits(flags, size_of(architecture), world);
  nn::Model model = make_model(architecture, flags.training.seed, world.device(), initial);
  initial.reset();  // Its weights are as large as the model's.
  if (world.device() == Device::cuda) {
    data.train.move_to_gpu_if_it_fits();
    data.test.move_to_gpu_if_it_fits();
  }
  const std::unique_ptr<nn::Optimizer> optimizer = make_optimizer(flags);
  Trainer trainer(world, model, loss_for(how), *optimizer, data.train, flags.training);

  const bool is_generated = flags.data.path.empty();
  RunDescription description = describe_run(
      world, flags, trainer, architecture.describe(),
      fmt::format("{}, {} train + {} test", is_generated ? "spirals" : flags.data.path,
                  fmt::group_digits(data.train.size()), fmt::group_digits(data.test.size())));
  description.settings.merge(settings_of(flags, architecture, is_length_chosen));
  description.model_metadata = architecture.metadata();
  std::vector<std::string>& summary = description.summary;
  if (!is_generated) summary.push_back(how.describe());
  if (!how.fields.empty() && !flags.data.target && !flags.init)
    summary.back() += " | no --target was given";
  if (is_length_chosen || flags.training.patience)
    summary.push_back(
        describe_length(trainer, data.train.size(), is_length_chosen && !flags.has_length));

  RunResult result = run.fit(trainer, data, description);
  if (world.rank() == 0 && !is_generated)
    std::fputs(describe_baseline(result.figures).c_str(), stderr);
  return result;
}

}  // namespace lockstep::program
