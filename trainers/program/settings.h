// What decides a run's result, and so must be the same on every rank and after a resume.
#pragma once

#include "trainers/data/shared_data.h"
#include "trainers/program/checkpoint_file.h"
#include "trainers/program/network.h"

namespace lockstep::program {

Settings settings_of(const Flags& flags, int micro_batches, const Architecture& architecture,
                     const detail::SharedData& data, const std::optional<SavedModel>& saved,
                     Device device);

/// Throws an Error of kind `input` that names each difference that would change the result. Returns
/// warnings for those that are allowed.
detail::Notes compare_for_resume(const Recipe& of_checkpoint, const Recipe& of_flags,
                                 const std::string& folder);

}  // namespace lockstep::program
