#pragma once

#include <memory>

namespace lockstep {

namespace detail {
class Phase;
}

/// Names what this thread does until it is destroyed: in the trace that LOCKSTEP_TRACE asks for,
/// and as an NVTX range for a GPU profiler. Keep it on the stack, so that ranges nest.
class TraceRange {
 public:
  /// `name` must last as long as the program, as a string literal does.
  explicit TraceRange(const char* name);
  ~TraceRange();

 private:
  std::unique_ptr<detail::Phase> phase_;
};

}  // namespace lockstep
