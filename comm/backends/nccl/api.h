// The functions of NCCL that Lockstep calls.
#pragma once

#include <nccl.h>

#include "base/gpu/library.h"

namespace lockstep::detail {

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

}  // namespace lockstep::detail
