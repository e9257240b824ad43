#include "base/os/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <system_error>

#include <fmt/format.h>

#include "base/os/local_socket.h"

namespace lockstep::detail {
namespace {

/// Room for the 8192 cores that Linux can be built for.
struct Mask {
  std::array<cpu_set_t, 8> sets{};
};

void set_cores(int thread, const std::vector<int>& cores) {
  Mask mask;
  for (const int core : cores) CPU_SET_S(core, sizeof(mask), mask.sets.data());
  sched_setaffinity(thread, sizeof(mask), mask.sets.data());
}

bool is_first_thread_of_its_core(int core) {
  int first = core;
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", core)) >>
      first;
  return first == core;
}

}  // namespace

std::vector<int> allowed_cores() {
  Mask mask;
  sched_getaffinity(0, sizeof(mask), mask.sets.data());
  std::vector<int> cores;
  for (int core = 0; core < 8 * static_cast<int>(sizeof(mask)); ++core) {
    if (CPU_ISSET_S(core, sizeof(mask), mask.sets.data())) cores.push_back(core);
  }
  return cores;
}

int usable_cores() {
  const int allowed = std::max(static_cast<int>(allowed_cores().size()), 1);
  return std::min(allowed, core_quota().value_or(allowed));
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

}  // namespace lockstep::detail
