// The report's sections on where the time went.
#pragma once

#include <string>
#include <vector>

#include <lockstep/comm/group.h>

#include "comm/trace/recording.h"

namespace lockstep::report {

/// By rank.
using Recordings = std::vector<detail::trace::Recording>;

/// A collective. Gives rank 0 every rank's totals, and its events of three warm steps.
Recordings gather_recordings(const Group& world);

std::string timing_sections(const Recordings& recordings);

}  // namespace lockstep::report
