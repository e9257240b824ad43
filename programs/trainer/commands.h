#pragma once

#include "programs/trainer/family.h"

namespace lockstep::program {

/// Trains a model of any family, and prints its digest.
void train(const Group& world, Flags flags);

/// Prints the figures as --evaluate does.
void print_scores(const Flags& flags, std::int64_t samples,
                  const std::map<std::string, double>& figures);

/// Sets the epochs, and perhaps the patience, batch size and clipping, if no flag gives the run's
/// length and five epochs would not do. Returns whether it did.
bool choose_length(Flags& flags, const PreparedData& data);

/// A line on how long the trainer will train on that many samples, and on what may stop it.
std::string describe_length(const Trainer& trainer, std::int64_t samples, bool is_chosen);

/// Linux grants memory that it does not have and kills whoever touches it, so this asks first.
void check_model_fits(const Flags& flags, const Design& design, const Group& world);

/// Throws if the default number of micro-batches would leave some ranks without work.
void refuse_idle_ranks(int ranks, const TrainerOptions& options);

/// Warnings of settings that leave ranks idle, or the like.
std::vector<std::string> find_waste(int ranks, const Trainer& trainer);

}  // namespace lockstep::program
