#pragma once

#include <lockstep/trainers/training_run.h>

#include "programs/common/flag_values.h"

namespace lockstep::program {

struct Family;

/// The trainer's command line. The flags that all models share are read and checked here, and a
/// family reads its own. The flags of the job itself are left to `lockstep::run`.
struct Flags : FlagValues {
  const Family* family = nullptr;
  std::string optimizer;
  double momentum = 0;
  double beta2 = 0;
  double weight_decay = 0;
  TrainerOptions training;
  TrainingRunOptions run;
  int max_restarts = 0;
  int min_world_size = 0;
  std::string command_line;
  std::vector<std::string> warnings;

  bool generates() const { return has("--prompt") || has("--generate"); }
  bool trains() const { return !has("--predict") && !has("--evaluate") && !generates(); }
  bool has_length() const { return has("--epochs") || has("--total-steps"); }

  /// For a command that does not train. Throws if `flag` was given.
  void refuse_without_training(const std::string& flag) const;
};

/// Throws an Error of kind `input` that names the flag, and quotes the value.
Flags parse_flags(int argc, const char* const* argv);

/// The part of that which gives `Flags::training`.
TrainerOptions read_training_flags(const Flags& flags);

inline constexpr std::int64_t most_count = 1'000'000'000;

}  // namespace lockstep::program
