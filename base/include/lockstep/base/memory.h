// Linux grants more memory than it has, and kills a process when that memory is used and runs out.
// So a program that is about to allocate a lot should check these limits first.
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

/// The one of those that has the fewest `bytes`.
MemoryLimit lowest_memory_limit();

}  // namespace lockstep
