#pragma once

#include <csignal>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Whether it asks a job to stop: SIGINT, SIGTERM and SIGHUP, or one of those by which schedulers
/// warn that time is up, SIGUSR1, SIGUSR2 and SIGXCPU.
bool is_stop_signal(int signal);

/// One of the last three. Those may come again and again, so a second one does not insist.
bool is_warning_signal(int signal);

bool is_ignored(int signal);

/// The stop signals that Lockstep may handle here. One that is ignored, as under nohup, stays
/// ignored, and a warning signal that the program handles itself stays the program's.
std::vector<int> stop_signals_to_handle();

/// Ends this process as the signal would if nobody handled it. Safe in a signal handler.
[[noreturn]] void die_of(int signal);

/// The kernel drops every signal that a container's first process does not handle. This makes the
/// stop signals end such a process as they end any other.
void heed_signals_as_pid_1();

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
