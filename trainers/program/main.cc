// trainer: a multi-layer perceptron, built from the flags and handed to lockstep::Trainer.
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <memory>

#include <fmt/ranges.h>

#include <lockstep/lockstep.h>

#include "comm/console.h"
#include "comm/errors.h"
#include "comm/gpu/runtime.h"
#include "comm/launch/settings.h"
#include "trainers/program/flags.h"
#include "trainers/program/progress_display.h"
#include "trainers/program/result.h"

namespace lockstep::program {
namespace {

std::vector<std::int64_t> layer_widths(const Flags& flags, const LabelledData& data) {
  std::vector<std::int64_t> widths{data.train.input_shape().elements()};
  widths.insert(widths.end(), flags.hidden.begin(), flags.hidden.end());
  widths.push_back(data.classes);
  return widths;
}

/// Linux grants memory that it does not have and kills whoever touches it, so ask first.
void check_model_fits(const Flags& flags, const std::vector<std::int64_t>& widths,
                      const Group& world) {
  constexpr double gib = 1 << 30;
  double weights = 0;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    weights += static_cast<double>(widths[i - 1] + 1) * static_cast<double>(widths[i]);
  }
  // At least the weights, the optimiser's state, and a gradient for each level of a rank's subtree.
  const int micro_batches =
      flags.training.micro_batches.value_or(flags.training.sum_order == SumOrder::any ? 1 : 8);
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

nn::Model make_model(const Flags& flags, const std::vector<std::int64_t>& widths, Device device) {
  nn::Sequential layers;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    layers.add(nn::Linear(widths[i - 1], widths[i]));
    if (i + 1 == widths.size()) break;
    if (flags.activation == "relu") layers.add(nn::ReLU());
    if (flags.activation == "gelu") layers.add(nn::GELU());
    if (flags.activation == "tanh") layers.add(nn::Tanh());
    if (flags.activation == "sigmoid") layers.add(nn::Sigmoid());
    if (flags.dropout > 0) layers.add(nn::Dropout(flags.dropout));
  }
  return nn::Model(std::move(layers), flags.training.seed, device);
}

std::unique_ptr<nn::Optimizer> make_optimizer(const Flags& flags) {
  if (flags.optimizer == "adamw") {
    return std::make_unique<nn::AdamW>(nn::AdamWOptions{.weight_decay = flags.weight_decay});
  }
  return std::make_unique<nn::SGD>(nn::SGDOptions{flags.momentum, flags.weight_decay});
}

void announce(const Group& world, const Flags& flags, const LabelledData& data,
              const nn::Model& model) {
  fmt::print(stderr, "{} {} on {}, {}, {} sync{} | {} {}, {} weights | {}, {} train + {} test\n",
             world.size(), world.size() == 1 ? "rank" : "ranks", world.backend(),
             to_string(world.device()), flags.training.sync,
             flags.training.sum_order == SumOrder::any ? " in any order" : "",
             fmt::join(layer_widths(flags, data), "-"),
             flags.hidden.empty() ? "linear" : flags.activation,
             with_commas(model.weights().elements()), flags.data.value_or("spirals"),
             with_commas(data.train.size()), with_commas(data.test.size()));
}

void warn_of_waste(int ranks, int micro_batches, const TrainerOptions& options,
                   std::int64_t samples) {
  if (ranks > options.batch_size) {
    detail::print_warning(
        fmt::format("a batch of {} leaves some of the {} ranks idle; raise --batch-size",
                    options.batch_size, ranks));
  } else if (ranks > micro_batches) {
    detail::print_warning(
        fmt::format("only {0} of {1} ranks will have work; set --micro-batches {1} to use them all",
                    micro_batches, ranks));
  }
  const std::int64_t steps =
      options.epochs * ((samples + options.batch_size - 1) / options.batch_size);
  if (options.learning_rate.warmup_steps > steps) {
    detail::print_warning(fmt::format("--warmup-steps {} outlasts the {} steps of all epochs",
                                      options.learning_rate.warmup_steps, steps));
  }
}

void train(const Group& world, const Flags& flags) {
  LabelledData data = flags.data ? read_idx_folder(*flags.data) : make_spirals();
  check_model_fits(flags, layer_widths(flags, data), world);
  nn::Model model = make_model(flags, layer_widths(flags, data), world.device());
  if (world.device() == Device::cuda) {
    data.train.move_to_gpu_if_it_fits();
    data.test.move_to_gpu_if_it_fits();
  }
  const nn::CrossEntropy loss;
  const std::unique_ptr<nn::Optimizer> optimizer = make_optimizer(flags);
  Trainer trainer(world, model, loss, *optimizer, data.train, flags.training);

  const bool speaks = world.rank() == 0;
  if (speaks) {
    announce(world, flags, data, model);
    warn_of_waste(world.size(), trainer.sync().micro_batches(), flags.training, data.train.size());
  }
  ProgressDisplay display(flags.training.epochs);
  trainer.fit(&data.test, speaks ? &display : nullptr);

  Result result{world.size(),
                std::string(world.backend()),
                world.device(),
                flags.training.sync,
                flags.training.sum_order,
                trainer.progress(),
                display.samples_per_second(),
                peak_memory_mib(),
                trainer.digest()};
  world.reduce(result.peak_memory_mib, 0, ReduceOp::max);
  if (speaks) fmt::print("{}\n", flags.json ? to_json(result) : "digest " + result.digest);
}

}  // namespace
}  // namespace lockstep::program

int main(int argc, char** argv) {
  lockstep::program::Flags flags;
  try {
    flags = lockstep::program::parse_flags(argc, argv);
  } catch (const lockstep::Error& error) {
    return lockstep::refuse(error);
  }
  if (flags.help) return std::fputs(flags.help->c_str(), stdout) < 0 ? 1 : 0;
  return lockstep::run(argc, argv,
                       [&](lockstep::Group& world) { lockstep::program::train(world, flags); },
                       {.device = flags.device});
}
