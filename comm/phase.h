#pragma once

#include "comm/gpu/runtime.h"
#include "comm/trace/recorder.h"

namespace lockstep::detail {

/// Names what this thread does while it lives: in Lockstep's trace, and as an NVTX range for a
/// profiler such as Nsight.
class Phase : public trace::Span {
 public:
  explicit Phase(const char* name, trace::Lane lane = trace::Lane::compute) : Span(name, lane) {
    gpu::push_range(name);
  }
  ~Phase() { gpu::pop_range(); }
};

}  // namespace lockstep::detail
