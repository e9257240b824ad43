#pragma once

#include <array>

#include <lockstep/trainers/training_run.h>

namespace lockstep::program {

inline constexpr std::array<std::string_view, 4> activations{"relu", "gelu", "tanh", "sigmoid"};

/// The trainer's command line, checked. The flags of the job itself are left to `lockstep::run`.
struct Flags {
  std::optional<std::string> help;  ///< The text to show, if it was asked for.
  std::optional<Device> device;
  DataRequest data;  ///< With no path, the generated task.
  std::optional<std::vector<std::int64_t>> hidden;
  std::optional<std::string> activation;
  std::optional<float> dropout;
  std::string optimizer;
  double momentum = 0;
  double weight_decay = 0;
  TrainerOptions training;
  bool has_epochs = false;  ///< Whether --epochs was given, and the same for the next two.
  bool has_batch_size = false;
  bool has_rate = false;
  std::optional<std::string> init;
  std::optional<std::string> predict;
  std::optional<std::string> evaluate;
  bool probabilities = false;
  TrainingRunOptions run;
  int max_restarts = 0;
  bool json = false;
  std::string command_line;
  std::vector<std::string> warnings;

  bool trains() const { return !predict && !evaluate; }
};

/// Throws an Error of kind `input` that names the flag, and quotes the value.
Flags parse_flags(int argc, const char* const* argv);

}  // namespace lockstep::program
