// Loads NCCL, and sets the environment variables from which it takes its settings.
#pragma once

#include <nccl.h>

#include "base/gpu/library.h"
#include "comm/group/backend.h"

namespace lockstep::detail {

/// The functions of NCCL that Lockstep calls.
struct NcclApi {
  gpu::Library library{"libnccl.so.2"};

  LOCKSTEP_IMPORT(ncclGetVersion);
  LOCKSTEP_IMPORT(ncclGetErrorString);
  LOCKSTEP_IMPORT(ncclGetLastError);
  LOCKSTEP_IMPORT(ncclGetUniqueId);
  LOCKSTEP_IMPORT(ncclCommInitRankConfig);
  LOCKSTEP_IMPORT(ncclCommGetAsyncError);
  LOCKSTEP_IMPORT(ncclCommFinalize);
  LOCKSTEP_IMPORT(ncclCommDestroy);
  LOCKSTEP_IMPORT(ncclCommAbort);
  LOCKSTEP_IMPORT(ncclGroupStart);
  LOCKSTEP_IMPORT(ncclGroupEnd);
  LOCKSTEP_IMPORT(ncclBroadcast);
  LOCKSTEP_IMPORT(ncclAllReduce);
  LOCKSTEP_IMPORT(ncclReduce);
  LOCKSTEP_IMPORT(ncclReduceScatter);
  LOCKSTEP_IMPORT(ncclAllGather);
  LOCKSTEP_IMPORT(ncclSend);
  LOCKSTEP_IMPORT(ncclRecv);
};

/// Loads the library on first use. Ask `why_no_nccl` before calling into it.
const NcclApi& nccl();

/// That of the loaded library, as NCCL_VERSION gives it.
int nccl_version();

/// Such as "NCCL: unhandled system error (what NCCL last logged)".
std::string describe_nccl_error(ncclResult_t result);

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
