#pragma once

#include <string>

// NOLINTBEGIN(modernize-macro-to-enum)
/// The version of these headers, for `#if`.
#define LOCKSTEP_VERSION_MAJOR 0
#define LOCKSTEP_VERSION_MINOR 1
#define LOCKSTEP_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

namespace lockstep {

/// The library's version and what is built in, as `--version` prints them:
///
///     Lockstep 0.1.0
///     backends: shm, gloo, nccl
///     devices: cpu, cuda
std::string describe_build();

}  // namespace lockstep
