#include <nvtx3/nvToolsExt.h>

#include "comm/phase.h"

namespace lockstep::detail {

// With no profiler attached, each is one test of a pointer.
Phase::Phase(const char* name) { nvtxRangePushA(name); }
Phase::~Phase() { nvtxRangePop(); }

}  // namespace lockstep::detail
