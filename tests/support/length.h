// Some tests have a short form, which runs on every change, and a long one.
#pragma once

#include "base/os/process.h"

namespace lockstep::testing {

/// `./dev machines` asks for the long form, and so does the packed check on a real GPU.
inline bool wants_long_runs() { return detail::variable("LOCKSTEP_TEST_LONG").has_value(); }

}  // namespace lockstep::testing
