#pragma once

#include <functional>
#include <list>
#include <vector>

#include "tests/stand_in/device.h"
#include "tests/stand_in/wires.h"

struct ncclComm {
  stand_in::Wires wires;
  enum class Stage : std::uint8_t { live, finalized, gone } stage = Stage::live;
  ncclResult_t state = ncclInProgress;
  std::function<ncclResult_t()> in_progress;  ///< Each poll but the first asks this for the state.
  bool polled = false;
  CUstream_st* reserved = nullptr;
};

namespace stand_in {

/// The work of one NCCL group.
struct Launch {
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  std::list<Transfer> transfers;
  std::vector<std::function<void()>> finishing;  ///< Runs after all transfers.
};

/// Checks that `communicator` may be used, and has `describe` add to the open group's work. With no
/// group open, the call is a group by itself.
ncclResult_t add_to_group(const char* function, ncclComm_t communicator, cudaStream_t stream,
                          const std::function<void(Launch&)>& describe);

}  // namespace stand_in
