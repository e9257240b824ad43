#include "comm/backends/shm/waiter.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <stdexcept>

namespace lockstep::detail::shm {

void Waiter::throw_if_aborted() const {
  if (aborted_) throw std::runtime_error("aborted");
}

void Waiter::abort() {
  aborted_ = true;
  signal(rank_);
}

void Waiter::announce_sleep(int writer) const {
  region_.futex(rank_).awaited = code_for(writer);
  publish();
}

void Waiter::sleep(int writer) const {
  throw_if_aborted();
  syscall(SYS_futex, &region_.futex(rank_).awaited, FUTEX_WAIT, code_for(writer), nullptr, nullptr,
          0);
}

void Waiter::signal(int rank) const {
  region_.futex(rank).awaited = awake;
  syscall(SYS_futex, &region_.futex(rank).awaited, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

}  // namespace lockstep::detail::shm
