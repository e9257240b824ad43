#include "trainers/program/train.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <memory>

#include <fmt/ranges.h>

#include <lockstep/lockstep.h>

#include "comm/console.h"
#include "comm/environment.h"
#include "comm/errors.h"
#include "comm/gpu/runtime.h"
#include "comm/text.h"
#include "comm/trace/recorder.h"
#include "trainers/agreement.h"
#include "trainers/program/announce.h"
#include "trainers/program/result.h"
#include "trainers/program/run_keeper.h"
#include "trainers/program/settings.h"
#include "trainers/report/report.h"
#include "trainers/sync/plan.h"

namespace lockstep::program {
namespace {

using detail::SharedData;

/// Linux grants memory that it does not have and kills whoever touches it, so ask first.
void check_model_fits(const Flags& flags, const std::vector<std::int64_t>& widths,
                      const Group& world, int micro_batches) {
  constexpr double gib = 1 << 30;
  double weights = 0;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    weights += static_cast<double>(widths[i - 1] + 1) * static_cast<double>(widths[i]);
  }
  // At least the weights, the optimiser's state, and a gradient for each level of a rank's subtree.
  const auto own = static_cast<unsigned>(std::max(micro_batches / world.size(), 1));
  const double state = (flags.optimizer == "adamw" ? 2.0 : 1.0) /
                       (flags.training.sync == "sharded" ? world.size() : 1);
  const double copies = 1 + state + static_cast<int>(std::bit_width(own));
  const bool on_gpu = world.device() == Device::cuda;
  const int ranks_here = !on_gpu && detail::variable("LOCKSTEP_PORT") ? world.size() : 1;
  const double needed = sizeof(float) * weights * copies * ranks_here;
  const auto memory = on_gpu ? static_cast<double>(detail::gpu::free_bytes())
                             : static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (needed > memory) {
    detail::bad_input(
        "a model of {} needs over {:.0f} GiB on this {}, which has {:.0f}; lower --hidden",
        fmt::join(widths, "-"), needed / gib, on_gpu ? "GPU" : "host", memory / gib);
  }
}

std::unique_ptr<nn::Optimizer> make_optimizer(const Flags& flags) {
  if (flags.optimizer == "adamw") {
    return std::make_unique<nn::AdamW>(nn::AdamWOptions{.weight_decay = flags.weight_decay});
  }
  return std::make_unique<nn::SGD>(nn::SGDOptions{flags.momentum, flags.weight_decay});
}

SharedData load_data(const Group& world, const Store& store, const Flags& flags,
                     const std::optional<SavedModel>& saved) {
  if (flags.data.path.empty()) {
    LabelledData spirals = make_spirals();
    const detail::Schema schema{
        .labels = {"0", "1", "2"}, .inputs = 2, .outputs = spirals.classes, .scalings = {{}}};
    return {schema, std::move(spirals.train), std::move(spirals.test), {}, "spirals"};
  }
  detail::DataRequest request = flags.data;
  if (saved) request.schema = saved->schema;
  if (world.rank() == 0 && request.schema &&
      (request.target || request.classifies || !request.ignored.empty() ||
       !request.categorical.empty())) {
    detail::print_warning(
        "the model of --init decides the task and the columns' roles, so flags for those are not "
        "used");
  }
  std::error_code ignored;
  const std::string key = flags.command_line + std::filesystem::current_path(ignored).string();
  return detail::read_once_per_host(world, store, key, [&] { return read_data(request); });
}

/// A collective. Rank 0 has the folder, and passes on its newest checkpoint.
std::optional<Checkpoint> find_checkpoint(const Group& world, std::optional<RunFolder>& folder) {
  RunFolder::File file =
      (folder ? folder->newest_checkpoint() : std::nullopt).value_or(RunFolder::File{});
  // Rank 0 first, since only it can name the file in a complaint.
  std::optional<Checkpoint> checkpoint;
  if (!file.bytes.empty()) checkpoint = parse_checkpoint(file.name, file.bytes);
  std::int64_t length = std::ssize(file.bytes);
  world.broadcast(length, 0);
  if (length == 0) return std::nullopt;
  file.bytes.resize(length);
  world.broadcast(file.bytes, 0);
  return checkpoint ? std::move(*checkpoint) : parse_checkpoint("the checkpoint", file.bytes);
}

void check_ranks_agree(const Group& world, const Settings& settings, const Flags& flags) {
  detail::Facts facts(settings.begin(), settings.end());
  facts.emplace_back("use of --out",
                     fmt::format("out {}, resume {}, every {}", flags.out.has_value(), flags.resume,
                                 flags.checkpoint_every));
  detail::check_agreement(world, facts, "Give every rank the same data and flags.");
}

int choose_micro_batches(const Flags& flags, const std::optional<Checkpoint>& checkpoint,
                         int ranks) {
  std::optional<int> asked = flags.training.micro_batches;
  if (!asked && checkpoint && checkpoint->recipe.settings.contains("--micro-batches")) {
    asked = detail::parse_number<int>(checkpoint->recipe.settings.at("--micro-batches"));
  }
  return asked.value_or(detail::default_micro_batches(flags.training.sum_order, ranks));
}

void tell(const std::vector<std::string>& lines, const detail::Notes& warnings) {
  for (const std::string& line : lines) fmt::print(stderr, "{}\n", line);
  for (const std::string& warning : warnings) detail::print_warning(warning);
}

}  // namespace

void train(const Group& world, const Store& store, const Flags& flags) {
  const bool leads = world.rank() == 0;
  std::optional<RunFolder> folder;
  if (leads && flags.out) folder.emplace(*flags.out, flags.resume);
  check_ranks_agree(world, {}, flags);
  std::optional<Checkpoint> checkpoint =
      flags.resume ? find_checkpoint(world, folder) : std::nullopt;
  const std::optional<SavedModel> saved =
      flags.init ? std::optional(read_initial_model(*flags.init, leads)) : std::nullopt;
  SharedData data = load_data(world, store, flags, saved);

  const Architecture architecture = choose_architecture(flags, data.schema, saved);
  TrainerOptions options = flags.training;
  const int micro_batches =
      options.micro_batches.emplace(choose_micro_batches(flags, checkpoint, world.size()));
  const Settings settings =
      settings_of(flags, micro_batches, architecture, data, saved, world.device());
  check_ranks_agree(world, settings, flags);
  const Recipe recipe{settings, to_json(data.schema)};
  const detail::Notes resume_notes =
      checkpoint ? compare_for_resume(checkpoint->recipe, recipe, flags.out.value_or(""))
                 : detail::Notes();

  check_model_fits(flags, architecture.widths, world, micro_batches);
  nn::Model model = make_model(architecture, options.seed, world.device(), saved);
  if (world.device() == Device::cuda) {
    data.train.move_to_gpu_if_it_fits();
    data.test.move_to_gpu_if_it_fits();
  }
  const nn::CrossEntropy cross_entropy;
  const nn::MeanSquaredError squared_error;
  const std::unique_ptr<nn::Optimizer> optimizer = make_optimizer(flags);
  Trainer trainer(
      world, model,
      data.schema.classifies() ? static_cast<const nn::Loss&>(cross_entropy) : squared_error,
      *optimizer, data.train, options);
  if (checkpoint) trainer.restore(checkpoint->state);
  checkpoint.reset();

  std::vector<std::string> summary =
      describe_run(world, flags, architecture, model.weights().elements(), data);
  if (leads) {
    tell(summary, data.notes);
    tell({}, find_waste(world.size(), trainer, options, data.train.size()));
    const std::int64_t done = trainer.progress().steps;
    if (flags.resume)
      tell({done > 0
                ? fmt::format(
                      "resuming after step {}{}", done,
                      done < trainer.progress().total_steps ? "" : ", so no step is left to take")
                : "there is no checkpoint yet, so the run starts afresh"},
           resume_notes);
  }
  // A finished run that is resumed keeps its trace and its report.
  const bool has_steps_left = trainer.progress().steps < trainer.progress().total_steps;
  if ((flags.out || flags.trace) && has_steps_left) {
    detail::trace::start(
        world.size(),
        flags.trace ? std::filesystem::path(flags.out.value_or(".")) / "trace.json" : "");
  }
  ProgressDisplay display(options.epochs, trainer.progress(), data.schema.error_unit());
  ProgressDisplay* const own_display = leads ? &display : nullptr;
  std::optional<RunKeeper> keeper;
  if (flags.out)
    keeper.emplace(world, trainer, recipe, flags.checkpoint_every, folder ? &*folder : nullptr,
                   own_display);
  const std::int64_t steps_before = trainer.progress().steps;
  Progress progress =
      trainer.fit(&data.test, keeper ? static_cast<TrainingObserver*>(&*keeper) : own_display);
  if (!progress.test)
    progress.test = trainer.evaluate(data.test);  // A finished run that was resumed.

  if (leads && options.verify && has_steps_left) {
    tell({fmt::format("verified {} steps: each synced gradient is a single process's, {}",
                      progress.steps - steps_before,
                      options.sum_order == SumOrder::fixed ? "bit for bit" : "but for rounding")},
         {});
  }

  Result result{world.size(),
                std::string(world.backend()),
                world.device(),
                options.sync,
                options.sum_order,
                progress,
                figures_of(progress, data.schema.error_unit()),
                display.samples_per_second(),
                peak_memory_mib(),
                trainer.digest()};
  world.reduce(result.peak_memory_mib, 0, ReduceOp::max);
  report::Recordings recordings = keeper ? report::gather_recordings(world) : report::Recordings();
  if (folder && keeper) {
    std::error_code ignored;
    const bool reports = has_steps_left || !exists(folder->path() / "report.html", ignored) ||
                         folder->has_model_from_before(progress.steps);
    save_model(folder->path() / "model.safetensors", model, architecture, data.schema,
               progress.steps);
    summary.push_back(fmt::format("{} steps  {}  digest {}", progress.steps,
                                  describe(result.figures), result.digest));
    if (reports)
      detail::replace_file(
          folder->path() / "report.html",
          report::to_html({folder->path(), summary, flags.command_line, settings, keeper->history(),
                           data.schema, model, data.test, std::move(recordings)}));
    tell({fmt::format("saved model.safetensors{} in {}", reports ? " and report.html" : "",
                      folder->path().string())},
         {});
  }
  if (leads) fmt::print("{}\n", flags.json ? to_json(result) : "digest " + result.digest);
}

}  // namespace lockstep::program
