#pragma once

#include <memory>

namespace lockstep {

namespace detail::trace {
class Span;
}

/// Names what this thread does until it is destroyed: in the trace that LOCKSTEP_TRACE asks for,
/// and as an NVTX range for a GPU profiler. Keep it on the stack, so that ranges nest.
class TraceRange {
 public:
  /// `name` must last as long as the program, as a string literal does.
  explicit TraceRange(const char* name);
  ~TraceRange();

 private:
  std::unique_ptr<detail::trace::Span> span_;  ///< Only while a trace is recorded.
};

}  // namespace lockstep
