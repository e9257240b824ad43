#pragma once

namespace lockstep::detail {

/// Names what this thread does while it lives, as an NVTX range for a profiler such as Nsight.
class Phase {
 public:
  explicit Phase(const char* name);
  ~Phase();
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
};

}  // namespace lockstep::detail
