#pragma once

#include <string>

namespace lockstep {

/// The library's version and what is built in, as `--version` prints them:
///
///     Lockstep 0.1.0
///     backends: shm, gloo, nccl
///     devices: cpu, cuda
std::string describe_build();

}  // namespace lockstep
