#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include <lockstep/base/memory.h>

#include "base/os/cgroup.h"

std::vector<lockstep::MemoryLimit> lockstep::memory_limits() {
  const std::uint64_t page = sysconf(_SC_PAGESIZE);
  std::array<std::uint64_t, 6> pages{};
  std::ifstream sizes("/proc/self/statm");
  for (std::uint64_t& count : pages) sizes >> count;
  const auto [mapped, resident, shared, code, unused, data] = pages;

  const std::uint64_t own = (resident - shared) * page;
  std::vector<MemoryLimit> limits{{"this host's memory", sysconf(_SC_PHYS_PAGES) * page, own}};
  for (const std::filesystem::path& group : detail::cgroups_for("memory", "/")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {  // Versions 2 and 1.
      if (std::uint64_t bytes = 0; std::ifstream(group / file) >> bytes && bytes < limits[0].bytes)
        limits.push_back({"the memory that this job's cgroup allows", bytes, own});
    }
  }
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    limits.push_back({"the memory that ulimit -v allows", limit.rlim_cur, mapped * page, true});
  if (getrlimit(RLIMIT_DATA, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    limits.push_back({"the memory that ulimit -d allows", limit.rlim_cur, data * page, true});
  return limits;
}

lockstep::MemoryLimit lockstep::lowest_memory_limit() {
  return std::ranges::min(memory_limits(), {}, &MemoryLimit::bytes);
}
