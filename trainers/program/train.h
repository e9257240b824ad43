#pragma once

#include <lockstep/comm/store.h>

#include "trainers/program/flags.h"

namespace lockstep::program {

/// One rank's part of a run, from the flags to the files.
void train(const Group& world, const Store& store, const Flags& flags);

}  // namespace lockstep::program
