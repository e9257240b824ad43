// Linux grants memory that it does not have, and kills whoever then touches it. So a program that
// is about to take a lot should ask first.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

/// A bound on the memory that this process can take.
struct MemoryLimit {
  std::string name;  ///< For a message, such as "this host's memory".
  std::uint64_t bytes = 0;
  std::uint64_t used = 0;       ///< How much of it this process has taken.
  bool is_per_process = false;  ///< Otherwise a host's ranks share it.
};

/// The host's memory and, where they are set, the cgroup's limit, `ulimit -v` and `ulimit -d`.
std::vector<MemoryLimit> memory_limits();

}  // namespace lockstep
