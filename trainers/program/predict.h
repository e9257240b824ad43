#pragma once

#include "trainers/program/flags.h"

namespace lockstep::program {

/// Writes a row of CSV to standard output for each sample of `--predict`.
void predict(const Flags& flags, Device device);

}  // namespace lockstep::program
