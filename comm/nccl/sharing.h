// Several ranks on one GPU. NCCL refuses that, so each rank poses as a host of its own, and NCCL
// connects them through sockets. NVIDIA does not support it, and the ranks take turns on the GPU.
#pragma once

#include <string>

#include "comm/backend.h"

namespace lockstep::detail {

/// Every rank calls this, before its first use of NCCL. If each has a GPU of its own, it changes
/// nothing and returns nothing. Otherwise it returns what to add to a report of a failure.
std::string share_gpus_if_needed(const BackendSetup& setup);

}  // namespace lockstep::detail
