#pragma once

#include <unistd.h>

#include <csignal>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Whether it is one of those by which schedulers warn that time is up. They may come again and
/// again, so a second one does not insist.
inline bool is_warning_signal(int signal) {
  return signal == SIGUSR1 || signal == SIGUSR2 || signal == SIGXCPU;
}

/// Whether it asks a job to stop.
inline bool is_stop_signal(int signal) {
  return signal == SIGINT || signal == SIGTERM || signal == SIGHUP || is_warning_signal(signal);
}

inline sighandler_t handler_of(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action.sa_handler;
}

inline bool is_ignored(int signal) { return handler_of(signal) == SIG_IGN; }

/// Ends this process as the signal would if nobody handled it. Safe in a signal handler.
[[noreturn]] inline void die_of(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::signal(signal, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(signal);
  _exit(128 + signal);  // Only PID 1 gets here.
}

/// The stop signals that Lockstep may handle here. One that is ignored, as under nohup, stays
/// ignored, and a warning signal that the program handles itself stays the program's.
inline std::vector<int> stop_signals_to_handle() {
  std::vector<int> signals;
  for (int signal = 1; signal < NSIG; ++signal) {
    if (!is_stop_signal(signal) || is_ignored(signal)) continue;
    const bool is_free = handler_of(signal) == SIG_DFL || handler_of(signal) == die_of;
    if (is_free || !is_warning_signal(signal)) signals.push_back(signal);
  }
  return signals;
}

/// The kernel drops every signal that a container's first process does not handle. This makes the
/// stop signals end such a process as they end any other.
inline void heed_signals_as_pid_1() {
  if (getpid() != 1) return;
  for (const int signal : stop_signals_to_handle()) {
    if (handler_of(signal) == SIG_DFL) std::signal(signal, die_of);
  }
}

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
