#pragma once

#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// How many micro-batches of up to `rows` samples should share a pass. It changes no bit.
int micro_batches_per_pass(const Trainer& trainer, std::int64_t rows, int ranks);

}  // namespace lockstep::detail
