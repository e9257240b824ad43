#include "base/os/signals.h"

#include <unistd.h>

#include <algorithm>
#include <array>

namespace lockstep::detail {
namespace {

constexpr std::array stop_requests{SIGINT, SIGTERM, SIGHUP};
constexpr std::array stop_warnings{SIGUSR1, SIGUSR2, SIGXCPU};

sighandler_t handler_of(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action.sa_handler;
}

}  // namespace

bool is_stop_signal(int signal) {
  return std::ranges::count(stop_requests, signal) > 0 || is_warning_signal(signal);
}

bool is_warning_signal(int signal) { return std::ranges::count(stop_warnings, signal) > 0; }

bool is_ignored(int signal) { return handler_of(signal) == SIG_IGN; }

std::vector<int> stop_signals_to_handle() {
  std::vector<int> signals;
  for (const int signal : stop_requests) {
    if (!is_ignored(signal)) signals.push_back(signal);
  }
  for (const int signal : stop_warnings) {
    if (handler_of(signal) == SIG_DFL || handler_of(signal) == die_of) signals.push_back(signal);
  }
  return signals;
}

void die_of(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::signal(signal, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(signal);
  _exit(128 + signal);  // Only PID 1 gets here.
}

void heed_signals_as_pid_1() {
  if (getpid() != 1) return;
  for (const int signal : stop_signals_to_handle()) {
    if (handler_of(signal) == SIG_DFL) std::signal(signal, die_of);
  }
}

}  // namespace lockstep::detail
