#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

#include <lockstep/base/gpu.h>

#include "programs/trainer/commands.h"

namespace lockstep::program {
namespace {

int micro_batches_of(const TrainerOptions& options, int ranks) {
  return options.micro_batches.value_or(options.sum_order == SumOrder::fixed ? 8 : ranks);
}

/// How many arrays as large as the weights a rank holds. Saving and resuming add none.
double copies_of_weights(const Flags& flags, int ranks, bool is_first) {
  const TrainerOptions& options = flags.training;
  const bool is_fixed = options.sum_order == SumOrder::fixed;
  const int micro_batches = micro_batches_of(options, ranks);
  const auto own = static_cast<unsigned>(std::max(micro_batches / ranks, 1));
  // A gradient for each level of the rank's part of the sum tree, whose lowest adds four at once.
  const auto gradients = static_cast<double>(std::bit_width(own)) + (own >= 4 ? 1 : 0);
  const double senders = is_fixed ? std::min(ranks, micro_batches) - 1 : 0;
  const double received = options.sync != "master-worker" ? senders / ranks
                          : is_first                      ? senders
                                                          : 0;
  const double of_optimizer = flags.optimizer == "adamw" ? 2 : flags.momentum > 0 ? 1 : 0;
  // Early stopping keeps the best weights, and needs as much again to swap them in.
  const double state = of_optimizer + (options.patience ? 2 : 0);
  return 1 + gradients + received + (state / (options.sync == "sharded" ? ranks : 1));
}

}  // namespace

// The default cannot grow with the world size, since the digest depends on it. Nor can a run change
// the number later, so the user must choose before it begins.
void refuse_idle_ranks(int ranks, const TrainerOptions& options) {
  if (options.micro_batches || ranks <= micro_batches_of(options, ranks)) return;
  bad_input(
      "{0} ranks are more than the default of {1} micro-batches can keep busy. Give "
      "--micro-batches {0}{2}, and keep that at every world size, since the digest depends on it",
      ranks, micro_batches_of(options, ranks),
      options.batch_size < ranks ? fmt::format(" and a --batch-size of at least {}", ranks) : "");
}

void check_model_fits(const Flags& flags, const Design& design, const Group& world) {
  const double bytes = sizeof(float) * design.layers.count_weights();
  const double of_pass = sizeof(float) * design.values_per_sample *
                         std::ceil(static_cast<double>(flags.training.batch_size) /
                                   micro_batches_of(flags.training, world.size()));
  const bool on_gpu = world.device() == Device::cuda;
  const int neighbours = std::getenv("LOCKSTEP_PORT") != nullptr ? world.size() - 1 : 0;
  // Under Lockstep's launcher every rank counts as rank 0 does, so that all say the same.
  const double own = of_pass + (bytes * copies_of_weights(flags, world.size(),
                                                          neighbours > 0 || world.rank() == 0));
  const double others =
      (of_pass + (bytes * copies_of_weights(flags, world.size(), false))) * neighbours;
  for (const MemoryLimit& limit :
       on_gpu ? std::vector<MemoryLimit>{{"this GPU's free memory", gpu_free_bytes(), 0, true}}
              : memory_limits()) {
    const double needed =
        static_cast<double>(limit.used) + own + (limit.is_per_process ? 0 : others);
    if (needed <= static_cast<double>(limit.bytes)) continue;
    constexpr double gib = 1 << 30;
    bad_input("the model ({}) needs over {:.2f} GiB{}, but {} is {:.2f} GiB; lower {}{}",
              design.name, needed / gib, limit.is_per_process ? " in one rank" : "", limit.name,
              static_cast<double>(limit.bytes) / gib, design.size_flags,
              2 * of_pass > own                   ? " or --batch-size, or raise --micro-batches"
              : flags.training.micro_batches == 1 ? ""
                                                  : " or --micro-batches");
  }
}

std::vector<std::string> find_waste(int ranks, const Trainer& trainer) {
  const TrainerOptions& options = trainer.options();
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
  const std::int64_t steps = trainer.scheduled_steps();
  if (options.max_steps > steps && options.total_steps) {
    warnings.push_back(
        fmt::format("--steps {} is more than the run's {}, so it ends sooner; raise --total-steps",
                    options.max_steps.value_or(0), steps));
  } else if (options.max_steps > steps) {
    warnings.push_back(fmt::format(
        "--steps {} is more than the {} steps of {} epochs, so the run ends sooner; raise --epochs",
        options.max_steps.value_or(0), steps, options.epochs));
  }
  if (options.learning_rate.warmup_steps > steps) {
    warnings.push_back(fmt::format("--warmup-steps {} outlasts the {} steps of all epochs",
                                   options.learning_rate.warmup_steps, steps));
  }
  return warnings;
}

}  // namespace lockstep::program
