#include "python/bindings/waiting.h"

#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <set>
#include <thread>

namespace lockstep::python {
namespace {

/// The GIL guards the copies. They are never destroyed, since a report may come during the exit.
const char* lasting_copy(std::string_view name) {
  static auto& names = *new std::set<std::string, std::less<>>;
  const auto found = names.find(name);
  return (found != names.end() ? found : names.emplace(name).first)->c_str();
}

/// The innermost Python frame whose file is not in a library that lockstep._places lists.
detail::Place users_place() {
  static const nb::handle libraries =
      nb::object(nb::module_::import_("lockstep._places").attr("libraries")).release();
  auto* const innermost = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  for (nb::object link = innermost != nullptr ? nb::borrow(innermost) : nb::none(); !link.is_none();
       link = link.attr("f_back")) {
    auto* const frame = reinterpret_cast<PyFrameObject*>(link.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    const nb::object name = code.attr("co_filename");
    std::string_view file = "?";  // Unless the name is UTF-8.
    nb::try_cast(name, file);
    const nb::list paths = nb::borrow<nb::list>(libraries);
    if (std::none_of(paths.begin(), paths.end(), [&](nb::handle path) {
          return file.starts_with(nb::cast<std::string_view>(path));
        }))
      return {lasting_copy(file), static_cast<unsigned>(PyFrame_GetLineNumber(frame))};
  }
  return {"a thread of PyTorch's", 0};
}

std::atomic<std::uint64_t> waits_begun;
std::atomic<std::uint64_t> waits_ended;
sem_t ctrl_c;
void (*pythons_handler)(int);

void handle_ctrl_c(int signal) {
  pythons_handler(signal);
  sem_post(&ctrl_c);
}

}  // namespace

// Python acts on a signal only between two of its instructions, which may be never.
void watch_for_ctrl_c(void (*interrupt)()) {
  static pid_t watched_process = 0;  // A forked child has no copy of the thread.
  if (std::exchange(watched_process, getpid()) != getpid()) {
    sem_init(&ctrl_c, 0, 0);
    std::thread([interrupt] {
      while (true) {
        if (sem_wait(&ctrl_c) != 0) continue;
        const std::uint64_t ended = waits_ended;
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        if (waits_begun > ended && waits_ended == ended) interrupt();
      }
    }).detach();
  }
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == handle_ctrl_c || action.sa_handler == SIG_DFL ||
      action.sa_handler == SIG_IGN || (action.sa_flags & SA_SIGINFO) != 0)
    return;
  pythons_handler = std::exchange(action.sa_handler, handle_ctrl_c);
  sigaction(SIGINT, &action, nullptr);
}

Wait::Wait() : site_(users_place()) { ++waits_begun; }
Wait::~Wait() { ++waits_ended; }

}  // namespace lockstep::python
