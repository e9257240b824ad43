#pragma once

#include <lockstep/nn/generate.h>
#include <lockstep/trainers/training_run.h>

namespace lockstep::program {

/// The flags for the model's shape. What is unset comes from --init, or else is the default.
struct ShapeFlags {
  std::optional<std::vector<std::int64_t>> hidden;
  std::optional<std::vector<std::int64_t>> channels;
  std::optional<std::string> activation;
  std::optional<float> dropout;
  std::optional<std::int64_t> layers;
  std::optional<std::int64_t> heads;
  std::optional<std::int64_t> width;
  std::optional<std::int64_t> context;
};

/// The trainer's command line, checked. The flags of the job itself are left to `lockstep::run`.
struct Flags {
  std::optional<std::string> help;  ///< The text to show, if it was asked for.
  std::optional<Device> device;
  DataRequest data;  ///< With no path, the generated task.
  std::optional<std::string> text_field;
  std::string model;
  ShapeFlags shape;
  std::string optimizer;
  double momentum = 0;
  double beta2 = 0;
  double weight_decay = 0;
  TrainerOptions training;
  bool has_length = false;  ///< Whether --epochs or --total-steps was given.
  bool has_batch_size = false;
  bool has_rate = false;
  bool has_warmup = false;
  bool has_clip_norm = false;
  std::optional<std::string> init;
  std::optional<std::string> predict;
  std::optional<std::string> evaluate;
  bool probabilities = false;
  std::optional<nn::GenerateOptions> generate;  ///< Its context is yet to be set.
  std::string prompt;
  TrainingRunOptions run;
  int max_restarts = 0;
  int min_world_size = 0;
  bool json = false;
  std::string command_line;
  std::vector<std::string> warnings;

  bool trains() const { return !predict && !evaluate && !generate; }
};

/// Throws an Error of kind `input` that names the flag, and quotes the value.
Flags parse_flags(int argc, const char* const* argv);

/// The part of that which reads how to train, once the model and --init are known.
class FlagValues;
void read_recipe(const FlagValues& values, Flags& flags);

inline constexpr std::int64_t most_count = 1'000'000'000;

}  // namespace lockstep::program
