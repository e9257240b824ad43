#pragma once

#include "programs/trainer/network.h"

namespace lockstep::program {

using Settings = std::map<std::string, std::string>;

/// The two things that the trainer does. Each prints its result on standard output. One rank is
/// enough to use a model.
void train_command(const Group& world, Flags flags);
void use_model_command(const Group& alone, const Flags& flags);

/// Sets the epochs, and perhaps the patience, batch size and clipping, if no flag gives the run's
/// length and five epochs would not do. A `resumed` run keeps what was chosen when it began.
/// Returns whether the length is chosen, which the run must record as the setting `chosen_length`.
bool choose_length(Flags& flags, const PreparedData& data, const Settings& resumed);
inline constexpr const char* chosen_length = "length";

/// Linux grants memory that it does not have and kills whoever touches it, so this asks first.
void check_model_fits(const Flags& flags, const std::vector<std::int64_t>& widths,
                      const Group& world);

/// Warnings of settings that leave ranks idle, or the like.
std::vector<std::string> find_waste(int ranks, const Trainer& trainer,
                                    const TrainerOptions& options);

}  // namespace lockstep::program
