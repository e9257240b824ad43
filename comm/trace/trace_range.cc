#include <lockstep/comm/trace.h>

#include "comm/phase.h"

namespace lockstep {

TraceRange::TraceRange(const char* name) : phase_(std::make_unique<detail::Phase>(name)) {}
TraceRange::~TraceRange() = default;

}  // namespace lockstep
