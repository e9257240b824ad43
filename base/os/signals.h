#pragma once

#include <array>
#include <csignal>
#include <thread>
#include <utility>

namespace lockstep::detail {

/// Those that ask a job to stop.
inline constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP};

/// A thread that leaves the program's signals to the program's threads, but for its own faults.
template <class Function>
std::thread start_background_thread(Function function) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);  // The thread inherits it.
  struct Restorer {
    const sigset_t& mask;
    ~Restorer() { pthread_sigmask(SIG_SETMASK, &mask, nullptr); }
  } const restorer{before};
  return std::thread(std::move(function));
}

}  // namespace lockstep::detail
