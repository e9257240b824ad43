#include "base/os/orphans.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iterator>
#include <utility>

namespace lockstep::detail {
namespace {

std::set<pid_t> children_of_this_thread() {
  std::ifstream list("/proc/thread-self/children");
  return {std::istream_iterator<pid_t>(list), {}};
}

}  // namespace

Orphans::Orphans() : adopts_(gettid() == getpid()), known_(children_of_this_thread()) {
  if (!adopts_) return;
  prctl(PR_GET_CHILD_SUBREAPER, &adopted_before_);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Orphans::~Orphans() {
  end_all();
  if (adopts_) prctl(PR_SET_CHILD_SUBREAPER, adopted_before_);
}

// Ending one can orphan more, so this looks again and again.
void Orphans::end_all() const {
  std::set<pid_t> asked;
  for (int hundredths = 0; hundredths < 500; ++hundredths) {
    const std::set<pid_t> left = reap();
    if (left.empty()) break;
    for (const pid_t orphan : left) {
      if (asked.insert(orphan).second) kill(orphan, SIGTERM);
      if (hundredths >= 100) kill(orphan, SIGKILL);
    }
    usleep(10'000);
  }
}

std::set<pid_t> Orphans::reap() const {
  std::set<pid_t> living;
  for (bool again = adopts_; std::exchange(again, false);) {
    living.clear();
    for (const pid_t child : children_of_this_thread()) {
      // It fails for what is no child of ours, as when /proc is another namespace's.
      const pid_t ended = known_.contains(child) ? -1 : waitpid(child, nullptr, WNOHANG);
      if (ended == 0) living.insert(child);
      again = again || ended > 0;  // Its own children have just become ours.
    }
  }
  return living;
}

}  // namespace lockstep::detail
