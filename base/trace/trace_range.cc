#include <lockstep/base/trace.h>

#include "base/trace/recorder.h"

namespace lockstep {

TraceRange::TraceRange(const char* name) {
  if (detail::trace::is_on)
    span_ = std::make_unique<detail::trace::Span>(name, detail::trace::Lane::compute);
  detail::gpu::push_range(name);
}

TraceRange::~TraceRange() { detail::gpu::pop_range(); }

}  // namespace lockstep
