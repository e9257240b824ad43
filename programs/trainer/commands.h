#pragma once

#include "programs/trainer/network.h"

namespace lockstep::program {

/// The two things that the trainer does. Each prints its result on standard output.
void train_command(const Group& world, Flags flags);
void predict_command(const Flags& flags, Device device);

/// Linux grants memory that it does not have and kills whoever touches it, so this asks first.
void check_model_fits(const Flags& flags, const std::vector<std::int64_t>& widths,
                      const Group& world);

/// Warnings of settings that leave ranks idle, or the like.
std::vector<std::string> find_waste(int ranks, const Trainer& trainer,
                                    const TrainerOptions& options);

}  // namespace lockstep::program
