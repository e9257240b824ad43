// trainer: a model, built from the flags and handed to the library.
#include <algorithm>
#include <csignal>

#include <lockstep/comm/run.h>

#include "programs/common/input.h"
#include "programs/trainer/commands.h"
#include "programs/trainer/flag_names.h"

int main(int argc, char** argv) {
  using namespace lockstep;
  program::Flags flags;
  try {
    flags = program::parse_flags(argc, argv);
    if (flags.help) program::print_result(*flags.help);
  } catch (const std::exception& error) {
    return refuse({ErrorKind::input, error.what()});
  }
  if (flags.help) return 0;
  std::signal(SIGXFSZ, SIG_IGN);  // So that a file which is over its limit fails by name.

  flags.run.reword = program::with_flags;
  const auto command = [&](Group& world) {
    if (flags.trains()) {
      program::train_command(world, flags);
    } else if (flags.model == "gpt" && flags.evaluate) {
      program::evaluate_gpt_command(world, flags);
    } else if (world.rank() == 0 && flags.model == "gpt") {
      program::generate_command(world.device(), flags);
    } else if (world.rank() == 0) {
      program::use_model_command(world.subgroup({0}), flags);
    }
  };
  const auto body = [&](Group& world) {
    try {
      command(world);
    } catch (const Error& error) {
      const std::string message = program::with_flags(error.what());
      if (message == error.what()) throw;
      throw Error(error.kind(), message, error.ranks(), error.signal());
    }
  };
  // Further ranks would have no samples.
  const auto busy_ranks = static_cast<int>(std::min<std::int64_t>(
      flags.training.batch_size, flags.training.micro_batches.value_or(program::most_count)));
  return run(argc, argv, body,
             {.world_size = flags.trains() ? 0 : 1,
              .device = flags.device,
              .max_restarts = flags.max_restarts,
              .min_world_size = flags.min_world_size,
              .max_default_world_size = std::max(busy_ranks, flags.min_world_size)});
}
