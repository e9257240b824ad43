// The limits that the host, cgroups and ulimit put on this process's memory and processor time.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include <lockstep/base/memory.h>

#include "base/os/cores.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// The folders of this process's cgroup and of those above it, for a controller such as "cpu" or
/// "memory". The limits in all of them apply. `root` stands for "/".
std::vector<fs::path> cgroups_for(const std::string& controller, const fs::path& root) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is number:controllers:path, and version 2 lists no controller.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    const auto mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    for (auto group = fs::path(path).relative_path();; group = group.parent_path()) {
      folders.push_back(mount / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

/// In cores, or 0 for none. Version 2 has "max" or a quota, and a period, in one file. Version 1
/// has a file for each, and -1 for none.
double limit_in(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : 0;
}

}  // namespace

std::optional<int> detail::core_quota(const fs::path& root) {
  std::optional<int> tightest;
  for (const fs::path& group : cgroups_for("cpu", root)) {
    if (const double limit = limit_in(group); limit > 0) {
      const int cores = static_cast<int>(std::clamp(limit, 1.0, 1e6));
      tightest = std::min(cores, tightest.value_or(cores));
    }
  }
  return tightest;
}

std::vector<MemoryLimit> memory_limits() {
  const std::uint64_t page = sysconf(_SC_PAGESIZE);
  std::array<std::uint64_t, 6> pages{};
  std::ifstream sizes("/proc/self/statm");
  for (std::uint64_t& count : pages) sizes >> count;
  const auto [mapped, resident, shared, code, unused, data] = pages;

  const std::uint64_t own = (resident - shared) * page;
  std::vector<MemoryLimit> limits{{"this host's memory", sysconf(_SC_PHYS_PAGES) * page, own}};
  for (const fs::path& group : cgroups_for("memory", "/")) {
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

MemoryLimit lowest_memory_limit() {
  return std::ranges::min(memory_limits(), {}, &MemoryLimit::bytes);
}

}  // namespace lockstep
