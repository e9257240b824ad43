// The module itself, and how a script meets its job: joining, waiting, errors and Ctrl-C.
#include <nanobind/stl/function.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <memory>
#include <thread>
#include <unordered_map>

#include <lockstep/comm/job.h>
#include <lockstep/comm/version.h>

#include "python/bindings/bindings.h"

namespace lockstep::python {
namespace {

/// As a lockstep.Error.
nb::object to_python(const Error& error) {
  const std::string_view report = error.what();
  const nb::object text =
      nb::bytes(report.data(), report.size()).attr("decode")("utf-8", "replace");
  return nb::module_::import_("lockstep._error")
      .attr("Error")(text, to_string(error.kind()), error.ranks());
}

void raise_in_python(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // After a Ctrl-C, KeyboardInterrupt is what a script expects.
    if (PyErr_CheckSignals() != 0) return;
    const nb::object raised = to_python(error);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

/// The name of a file of Python code, or null if it is in a library that lockstep._error lists.
///
/// Every call asks this of many frames, so the answers are kept. The GIL guards them. They are
/// never destroyed, since a report may come during the exit.
const char* users_file(nb::handle name) {
  static const nb::handle libraries =
      nb::object(nb::module_::import_("lockstep._error").attr("libraries")).release();
  static auto& answers = *new std::unordered_map<PyObject*, const char*>;
  static std::size_t libraries_known = 0;
  if (std::exchange(libraries_known, nb::len(libraries)) != libraries_known) answers.clear();
  const auto [answer, is_new] = answers.try_emplace(name.ptr());
  if (!is_new) return answer->second;
  name.inc_ref();  // So that no other name gets its address, and its text lasts.
  const bool is_in_library = nb::cast<bool>(name.attr("startswith")(nb::tuple(libraries)));
  const char* file = "?";  // Unless the name is UTF-8.
  nb::try_cast(name, file);
  return answer->second = is_in_library ? nullptr : file;
}

/// A process is in one job at a time. The thread that watches for Ctrl-C reads this too. It is
/// never destroyed: Python's exit handler leaves the job, and a forked child must not.
std::atomic<std::shared_ptr<Job>>& current_job() {
  static auto& job = *new std::atomic<std::shared_ptr<Job>>;
  return job;
}

pid_t process_in_job = 0;

Error fail_with(Job& job, ErrorKind kind, const std::string& message) {
  return job.fail(std::make_exception_ptr(Error(kind, message, {job.world().rank()})));
}

void interrupt() {
  if (const std::shared_ptr<Job> job = current_job()) {
    fail_with(*job, ErrorKind::stopped,
              "rank " + std::to_string(job->world().rank()) + " was interrupted by Ctrl-C");
    return;
  }
  // A wait to join or to leave a job cannot be interrupted, so the process must end.
  std::signal(SIGINT, SIG_DFL);
  kill(getpid(), SIGINT);
}

/// Whether this thread's waits hold up the script. Those of the script's other threads do not.
thread_local bool waits_for_script = getpid() == gettid();

std::atomic<std::uint64_t> waits_begun;
std::atomic<std::uint64_t> waits_ended;
std::atomic<std::uint64_t> ended_at_ctrl_c;
sem_t ctrl_c;
void (*pythons_handler)(int);

void handle_ctrl_c(int signal) {
  pythons_handler(signal);
  ended_at_ctrl_c = waits_ended.load();
  if (waits_begun > ended_at_ctrl_c) sem_post(&ctrl_c);
}

/// From now on, if Ctrl-C finds the script in a Wait that then does not end, another thread calls
/// `interrupt`. Python's own handler still gets the signal, but Python acts on it only between two
/// of its instructions, which may be never.
void watch_for_ctrl_c() {
  static pid_t watched_process = 0;  // A forked child has no copy of the thread.
  if (std::exchange(watched_process, getpid()) != getpid()) {
    sem_init(&ctrl_c, 0, 0);
    std::thread([] {
      while (true) {
        if (sem_wait(&ctrl_c) != 0) continue;
        const std::uint64_t ended = ended_at_ctrl_c;
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        if (waits_ended == ended) interrupt();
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

ErrorKind kind_named(std::string_view name) {
  for (int kind = 0; kind <= static_cast<int>(ErrorKind::stopped); ++kind) {
    if (to_string(static_cast<ErrorKind>(kind)) == name) return static_cast<ErrorKind>(kind);
  }
  return ErrorKind::exception;
}

/// Python's exit handlers do not learn the exit status. So the rank leaves only after them: here,
/// or with status 0 in the handler that every Job has.
void leave_with_status(int status, void* /*unused*/) {
  if (status == 0 || getpid() != process_in_job) return;
  if (const std::shared_ptr<Job> job = current_job().exchange(nullptr)) {
    detail::excuse_leaving(job->world(), /*is_exception=*/false,
                           "rank " + std::to_string(job->world().rank()) + " exited with status " +
                               std::to_string(status) + " while other ranks still needed it");
  }
}

/// For the thread of a process group, which does the script's `work` and gives its place.
void call_for(const detail::Place& place, const nb::callable& work) {
  waits_for_script = true;
  const detail::CallSite site(place);
  work();
}

Group join(const std::string& backend, std::optional<double> timeout, const MeetingPoint* point) {
  // A script does not say where it will compute. And a pinned rank would keep PyTorch's threads and
  // its data loaders on one core too.
  JobOptions options{.backend = backend, .pin_to_cores = false, .follow_buffers = true};
  if (timeout) options.timeout = Seconds(*timeout);
  const Wait wait;
  const auto job =
      point != nullptr ? std::make_shared<Job>(options, *point) : std::make_shared<Job>(options);
  current_job() = job;
  if (std::exchange(process_in_job, getpid()) == 0) on_exit(leave_with_status, nullptr);
  return job->world();
}

nb::object fail(std::string_view kind, const std::string& message) {
  const std::shared_ptr<Job> job = current_job();
  if (!job) return nb::none();
  return to_python([&] {
    const Wait wait;
    return fail_with(*job, kind_named(kind), message);
  }());
}

}  // namespace

detail::Place users_place() {
  static const nb::handle f_back = PyUnicode_InternFromString("f_back");
  static const nb::handle co_filename = PyUnicode_InternFromString("co_filename");
  auto* const innermost = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  for (nb::object link = innermost != nullptr ? nb::borrow(innermost) : nb::none(); !link.is_none();
       link = nb::getattr(link, f_back)) {
    auto* const frame = reinterpret_cast<PyFrameObject*>(link.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    if (const char* file = users_file(nb::getattr(code, co_filename)))
      return {file, static_cast<unsigned>(PyFrame_GetLineNumber(frame))};
  }
  return {"a thread of PyTorch's", 0};
}

Wait::Wait(detail::Place place) : site_(place) {
  if (waits_for_script) ++waits_begun;
}

Wait::~Wait() {
  if (waits_for_script) ++waits_ended;
  // Once Python has shut down, it would end a thread that asks for the GIL, by unwinding its stack.
  while (Py_IsInitialized() == 0 && getpid() != gettid()) pause();
}

}  // namespace lockstep::python

NB_MODULE(_core, module) {
  using namespace lockstep;
  using namespace lockstep::python;
  nb::set_leak_warnings(false);  // Frames of a traceback may hold a Group until the very end.
  nb::register_exception_translator(raise_in_python);
  module.attr("version") =
      nb::str("{}.{}.{}")
          .format(LOCKSTEP_VERSION_MAJOR, LOCKSTEP_VERSION_MINOR, LOCKSTEP_VERSION_PATCH);
  module.def("available_backends", available_backends);
  bind_group(module);
  nb::class_<MeetingPoint>(module, "MeetingPoint")
      .def(nb::init<int, int, std::string, decltype(MeetingPoint::publish),
                    decltype(MeetingPoint::look_up)>());
  module.def("join", join, "backend"_a, "timeout"_a.none(), "meeting"_a.none());
  module.def("leave", [] { current_job().exchange(nullptr); }, nb::call_guard<Wait>());
  module.def("was_launched", was_launched);
  module.def("fail", fail);
  module.def("excuse_leaving", detail::excuse_leaving);
  module.def("set_bystanders", detail::set_bystanders);
  module.def("advise_in_pytorchs_words", detail::advise_in_pytorchs_words);
  const nb::class_<detail::Place> place(module, "Place");
  module.def("users_place", [] { return detail::CallSite::or_else(users_place()); });
  module.def("call_for", call_for);
  module.def("watch_for_ctrl_c", watch_for_ctrl_c);
  bind_test_kit(module);
}
