#include <nvtx3/nvToolsExt.h>

#include "comm/gpu/runtime.h"

namespace lockstep::detail::gpu {

// With no profiler attached, each is one test of a pointer.
void push_range(const char* name) { nvtxRangePushA(name); }
void pop_range() { nvtxRangePop(); }

}  // namespace lockstep::detail::gpu
