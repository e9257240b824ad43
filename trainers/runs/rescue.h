// Saving a run whose job has broken.
#pragma once

#include "trainers/runs/checkpoint_file.h"

namespace lockstep::detail {

/// Puts a checkpoint of the trainer's step into `folder`, with no collective, and returns whether
/// this process wrote it. Every rank that has the whole state calls it, since none knows who else
/// is left. One of them writes, and the others wait for that one.
bool rescue(Trainer& trainer, const Recipe& recipe, const std::filesystem::path& folder);

}  // namespace lockstep::detail
