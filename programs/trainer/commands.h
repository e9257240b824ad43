#pragma once

#include "programs/trainer/network.h"

namespace lockstep::program {

using Settings = std::map<std::string, std::string>;

/// The things that the trainer does. Each prints its result on standard output.
void train_command(const Group& world, Flags flags);
void use_model_command(const Group& alone, const Flags& flags);
void evaluate_gpt_command(const Group& world, const Flags& flags);
void generate_command(Device device, const Flags& flags);

/// The two halves of `train_command`, for a GPT and for the other models.
RunResult train_gpt(const Group& world, Flags& flags, TrainingRun& run);
RunResult train_network(const Group& world, Flags& flags, TrainingRun& run);

std::unique_ptr<nn::Optimizer> make_optimizer(const Flags& flags, const nn::NoDecay& no_decay = {});

/// What all models' runs have: the optimiser's settings, and a first line on the job. That line
/// ends with what it is told of the `model` and the `data`.
RunDescription describe_run(const Group& world, const Flags& flags, const Trainer& trainer,
                            std::string_view model, std::string_view data);

/// Prints the figures as --evaluate does.
void print_scores(const Flags& flags, std::int64_t samples,
                  const std::map<std::string, double>& figures);

/// Sets the epochs, and perhaps the patience, batch size and clipping, if no flag gives the run's
/// length and five epochs would not do. A `resumed` run keeps what was chosen when it began.
/// Returns whether the length is chosen, which the run must record as the setting `chosen_length`.
bool choose_length(Flags& flags, const PreparedData& data, const Settings& resumed);
inline constexpr const char* chosen_length = "length";

/// What a model that is yet to be made will need.
struct ModelSize {
  std::string name;  ///< Such as "a model of 784-256-10".
  double weights;
  double values_per_sample;  ///< That a pass holds.
  std::string flags;         ///< Those that make it smaller.
};

/// Linux grants memory that it does not have and kills whoever touches it, so this asks first.
void check_model_fits(const Flags& flags, const ModelSize& size, const Group& world);

/// How many micro-batches a step has on that many ranks.
int micro_batches_of(const TrainerOptions& options, int ranks);

/// Warnings of settings that leave ranks idle, or the like.
std::vector<std::string> find_waste(int ranks, const Trainer& trainer);

}  // namespace lockstep::program
