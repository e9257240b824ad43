// The cores and the memory that the host, cgroups and ulimit leave to this process.
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>

#include <fmt/format.h>

#include <lockstep/base/memory.h>

#include "base/os/cores.h"
#include "base/os/local_socket.h"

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

/// Room for the 8192 cores that Linux can be built for.
using CoreMask = std::array<cpu_set_t, 8>;

void set_cores(int thread, const std::vector<int>& cores) {
  CoreMask mask{};
  for (const int core : cores) CPU_SET_S(core, sizeof(mask), mask.data());
  sched_setaffinity(thread, sizeof(mask), mask.data());
}

bool is_first_thread_of_its_core(int core) {
  int first = core;
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", core)) >>
      first;
  return first == core;
}

}  // namespace

namespace detail {

std::vector<int> allowed_cores() {
  CoreMask mask{};
  sched_getaffinity(0, sizeof(mask), mask.data());
  std::vector<int> cores;
  for (int core = 0; core < 8 * static_cast<int>(sizeof(mask)); ++core) {
    if (CPU_ISSET_S(core, sizeof(mask), mask.data())) cores.push_back(core);
  }
  return cores;
}

std::optional<int> core_quota(const fs::path& root) {
  std::optional<int> tightest;
  for (const fs::path& group : cgroups_for("cpu", root)) {
    // Version 2 has "max" or a quota, and a period, in one file. Version 1 has a file for each, and
    // -1 for no quota.
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      std::ifstream(group / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) continue;
    const int cores = static_cast<int>(std::clamp(quota / period, 1.0, 1e6));
    tightest = std::min(cores, tightest.value_or(cores));
  }
  return tightest;
}

int usable_cores() {
  const int allowed = std::max(static_cast<int>(allowed_cores().size()), 1);
  return std::min(allowed, core_quota().value_or(allowed));
}

void ask_for_short_turns() {
  // The start of the kernel's `sched_attr`, which older C libraries lack.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::uint32_t nice, priority;
    std::uint64_t nanoseconds, deadline, period;
  } settings{};
  if (syscall(SYS_sched_getattr, 0, &settings, sizeof(settings), 0) != 0 ||
      settings.policy != SCHED_OTHER)
    return;
  settings.nanoseconds = 100'000;
  syscall(SYS_sched_setattr, 0, &settings, 0);
}

Pin::Pin(int core) : thread_(gettid()), before_(allowed_cores()) { set_cores(thread_, {core}); }
Pin::~Pin() {
  if (tgkill(getpid(), thread_, 0) == 0) set_cores(thread_, before_);
}

CoreClaim::CoreClaim(std::vector<int> candidates, int count, const std::string& name) {
  // From where the scheduler has put us, since claims in other containers cannot be seen.
  std::ranges::rotate(candidates, std::ranges::find(candidates, sched_getcpu()));
  std::ranges::stable_partition(candidates, is_first_thread_of_its_core);
  for (const int core : candidates) {
    try {
      names_.push_back(listen_local(fmt::format("{}-{}", name, core)));
    } catch (const std::system_error&) {
      continue;
    }
    cores_.push_back(core);
    if (std::ssize(cores_) == count) return;
  }
  cores_.clear();
  names_.clear();
}

}  // namespace detail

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
