#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include <lockstep/base/gpu.h>

#include "programs/common/input.h"
#include "programs/trainer/commands.h"

namespace lockstep::program {

void check_model_fits(const Flags& flags, const std::vector<std::int64_t>& widths,
                      const Group& world) {
  constexpr double gib = 1 << 30;
  double weights = 0;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    weights += static_cast<double>(widths[i - 1] + 1) * static_cast<double>(widths[i]);
  }
  // At least the weights, the optimiser's state, and a gradient for each level of a rank's subtree.
  const int micro_batches = flags.training.micro_batches.value_or(
      flags.training.sum_order == SumOrder::any ? world.size() : 8);
  const auto own = static_cast<unsigned>(std::max(micro_batches / world.size(), 1));
  const double state = (flags.optimizer == "adamw" ? 2.0 : 1.0) /
                       (flags.training.sync == "sharded" ? world.size() : 1);
  const double copies = 1 + state + static_cast<int>(std::bit_width(own));
  const bool on_gpu = world.device() == Device::cuda;
  const int ranks_here = !on_gpu && std::getenv("LOCKSTEP_PORT") != nullptr ? world.size() : 1;
  const double needed = sizeof(float) * weights * copies * ranks_here;
  const auto memory = on_gpu ? static_cast<double>(gpu_free_bytes())
                             : static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (needed > memory) {
    bad_input("a model of {} needs over {:.0f} GiB on this {}, which has {:.0f}; lower --hidden",
              fmt::join(widths, "-"), needed / gib, on_gpu ? "GPU" : "host", memory / gib);
  }
}

std::vector<std::string> find_waste(int ranks, const Trainer& trainer,
                                    const TrainerOptions& options) {
  const std::int64_t samples = trainer.data().size();
  std::vector<std::string> warnings;
  if (ranks > options.batch_size) {
    warnings.push_back(
        fmt::format("a batch of {} leaves some of the {} ranks idle; raise --batch-size",
                    options.batch_size, ranks));
  } else if (ranks > trainer.sync().micro_batches()) {
    warnings.push_back(
        fmt::format("only {0} of {1} ranks will have work; set --micro-batches {1} to use them all",
                    trainer.sync().micro_batches(), ranks));
  }
  // Its mean gradient is noisy, yet moves the weights as far as any, and the run ends on it.
  const auto last_batch = [&](std::int64_t size) { return ((samples - 1) % size) + 1; };
  if (samples > options.batch_size && 8 * last_batch(options.batch_size) < options.batch_size) {
    std::int64_t better = options.batch_size;
    while (2 * last_batch(better) < better) ++better;
    warnings.push_back(
        fmt::format("each epoch ends with a step on a batch of only {}, which can undo much of its "
                    "progress; --batch-size {} avoids that",
                    last_batch(options.batch_size), better));
  }
  const std::int64_t steps = options.epochs * trainer.steps_per_epoch();
  if (options.learning_rate.warmup_steps > steps) {
    warnings.push_back(fmt::format("--warmup-steps {} outlasts the {} steps of all epochs",
                                   options.learning_rate.warmup_steps, steps));
  }
  return warnings;
}

}  // namespace lockstep::program
