#include "testing/faults.h"

#include <csignal>
#include <thread>

#include "comm/group/session.h"

namespace lockstep::testing {

FaultInjector::FaultInjector(const Group& world, std::vector<Fault> faults)
    : world_(world), faults_(std::move(faults)) {
  std::erase_if(faults_, [&](const Fault& fault) { return fault.rank != world.rank(); });
  if (!faults_.empty()) detail::session_of(world_).before_each_call([this] { before_call(); });
}

FaultInjector::~FaultInjector() { detail::session_of(world_).before_each_call({}); }

void FaultInjector::before_call() const {
  const std::int64_t call = detail::session_of(world_).calls();
  for (const Fault& fault : faults_) {
    if (fault.call != call) continue;
    if (fault.kind == Fault::Kind::kill) std::raise(SIGKILL);
    if (fault.kind == Fault::Kind::freeze) std::raise(SIGSTOP);
    if (fault.kind == Fault::Kind::delay) std::this_thread::sleep_for(fault.length);
  }
}

void FaultInjector::expect_all_came() const {
  const std::int64_t calls = detail::session_of(world_).calls();
  for (const Fault& fault : faults_) {
    if (fault.call > calls)
      ADD_FAILURE() << "The fault at call " << fault.call << " never came: this rank made " << calls
                    << " calls.";
  }
}

}  // namespace lockstep::testing
