// What rank 0 says before the first step.
#pragma once

#include <string>
#include <vector>

#include "trainers/data/shared_data.h"
#include "trainers/program/network.h"

namespace lockstep::program {

/// The job, the model and the data, and then what was decided about a user's data.
std::vector<std::string> describe_run(const Group& world, const Flags& flags,
                                      const Architecture& architecture, std::int64_t weights,
                                      const detail::SharedData& data);

/// Settings that leave ranks idle or the like.
detail::Notes find_waste(int ranks, const Trainer& trainer, const TrainerOptions& options,
                         std::int64_t samples);

}  // namespace lockstep::program
