#include <atomic>
#include <csignal>
#include <thread>

#include <lockstep/testing/run_options.h>

namespace lockstep {

void detail::inject_faults(const Group& world, std::vector<testing::Fault> faults) {
  using Kind = testing::Fault::Kind;
  std::erase_if(faults, [&](const testing::Fault& fault) { return fault.rank != world.rank(); });
  // It counts for itself, since a copy of `world` in here would keep the job alive.
  const auto calls = std::make_shared<std::atomic<std::int64_t>>(calls_so_far(world));
  before_each_call(world, [faults, calls] {
    const std::int64_t call = ++*calls;
    for (const testing::Fault& fault : faults) {
      if (fault.call != call) continue;
      if (fault.kind == Kind::kill) std::raise(SIGKILL);
      if (fault.kind == Kind::freeze) std::raise(SIGSTOP);
      if (fault.kind == Kind::delay) std::this_thread::sleep_for(fault.length);
    }
  });
}

}  // namespace lockstep
