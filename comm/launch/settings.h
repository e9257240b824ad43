// Makes the JobOptions. A flag overrides the environment, which overrides a program's defaults.
// Every bad value is an Error of kind `input` that quotes it.
#pragma once

#include <lockstep/comm/job.h>
#include <lockstep/comm/launch.h>

#include "base/text.h"

namespace lockstep::detail {

/// Values as they were typed, by flag: "--world-size", "--backend" or "--timeout".
using JobFlags = std::map<std::string, std::string>;

/// Picks the flags out of a command line, up to a "--", and ignores the rest. It adds a warning for
/// each flag that was given twice, with different values.
JobFlags find_job_flags(int argc, const char* const* argv, Warnings& warnings);

/// Also checks that the backend can run here. The world size is 0 unless somebody chose one.
JobOptions resolve_options(JobOptions defaults, const JobFlags& flags = {});

/// LOCKSTEP_HEARTBEAT_LIMIT, or else `otherwise`.
Seconds resolve_heartbeat_limit(Seconds otherwise);

/// The one that was chosen. Else a rank for each GPU, if the job is to use them. Else one for each
/// core that this process may use, up to 8.
int world_size_to_start(const JobOptions& options);

/// `text` as a whole number from `least` to `most`. `name` is where it came from.
int parse_whole(std::string_view name, std::string_view text, int least, int most);

}  // namespace lockstep::detail
