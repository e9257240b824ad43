#pragma once

#include "comm/backend.h"

namespace lockstep::detail {

/// Every rank calls this. Returns how many different GPUs the ranks have between them.
int count_gpus_of_job(const BackendSetup& setup);

}  // namespace lockstep::detail
