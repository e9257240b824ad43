// NCCL takes its settings from environment variables. This sets those that Lockstep depends on.
#pragma once

#include "comm/group/backend.h"

namespace lockstep::detail {

/// What a report of a failure in NCCL should say about the job.
struct NcclCircumstances {
  bool ranks_share_gpus = false;
  std::string advice;  ///< Lines to end the report with, or nothing.
};

/// Every rank calls this, before its first use of NCCL.
NcclCircumstances configure_nccl(const BackendSetup& setup);

/// Has NCCL use the network interface that has `address`, unless the user has named one.
void choose_nccl_interface(const std::string& address);

}  // namespace lockstep::detail
