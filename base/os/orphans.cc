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

Orphans::Orphans(std::string mark)
    : adopts_(gettid() == getpid()),
      known_(children_of_this_thread()),
      mark_(known_.empty() ? "" : std::move(mark)) {
  if (!adopts_) return;
  prctl(PR_GET_CHILD_SUBREAPER, &adopted_before_);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Orphans::~Orphans() {
  end_all();
  if (adopts_) prctl(PR_SET_CHILD_SUBREAPER, adopted_before_);
}

// Even SIGKILL cannot end a process that waits for a stuck mount, so this gives up in the end.
bool Orphans::wind_down(Seconds waited) {
  const std::set<pid_t> left = reap();
  for (const pid_t orphan : left) {
    if (waited >= Seconds(1) && asked_.insert(orphan).second) kill(orphan, SIGTERM);
    if (waited >= Seconds(2)) kill(orphan, SIGKILL);
  }
  return left.empty() || waited >= Seconds(5);
}

void Orphans::end_all() {
  for (Seconds waited(1); !wind_down(waited); waited += Seconds(0.01)) usleep(10'000);
}

bool Orphans::is_ours(pid_t orphan) const {
  if (mark_.empty()) return true;
  std::ifstream environment("/proc/" + std::to_string(orphan) + "/environ");
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry.ends_with(mark_)) return true;
  }
  return false;
}

std::set<pid_t> Orphans::reap() const {
  std::set<pid_t> living;
  for (bool again = adopts_; std::exchange(again, false);) {
    living.clear();
    for (const pid_t child : children_of_this_thread()) {
      // It fails for what is no child of ours, as when /proc is another namespace's.
      const pid_t ended = known_.contains(child) ? -1 : waitpid(child, nullptr, WNOHANG);
      if (ended == 0 && is_ours(child)) living.insert(child);
      again = again || ended > 0;  // Its own children have just become ours.
    }
  }
  return living;
}

}  // namespace lockstep::detail
