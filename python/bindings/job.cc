// A process is in one job at a time, so the module holds that.
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <memory>

#include <lockstep/comm/job.h>

#include "python/bindings/waiting.h"

namespace lockstep::python {
namespace {

/// The thread that watches for Ctrl-C reads this too. It is never destroyed: Python's exit handler
/// leaves the job, and a forked child must not.
std::atomic<std::shared_ptr<Job>>& current_job() {
  static auto& job = *new std::atomic<std::shared_ptr<Job>>;
  return job;
}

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

ErrorKind kind_named(std::string_view name) {
  for (int kind = 0; kind <= static_cast<int>(ErrorKind::stopped); ++kind) {
    if (to_string(static_cast<ErrorKind>(kind)) == name) return static_cast<ErrorKind>(kind);
  }
  return ErrorKind::exception;
}

MeetingPoint meeting_point_of(nb::handle meeting) {
  return {.rank = nb::cast<int>(meeting.attr("rank")),
          .world_size = nb::cast<int>(meeting.attr("world_size")),
          .address = nb::cast<std::string>(meeting.attr("address")),
          .publish =
              [meeting](const std::string& location) {
                const nb::gil_scoped_acquire held;
                meeting.attr("publish")(location);
              },
          .look_up =
              [meeting] {
                const nb::gil_scoped_acquire held;
                return nb::cast<std::string>(meeting.attr("look_up")());
              }};
}

Group join(const std::string& backend, std::optional<double> timeout, nb::handle meeting) {
  // A script does not say where it will compute. And a pinned rank would keep PyTorch's threads and
  // its data loaders on one core too.
  JobOptions options{.backend = backend, .follow_buffers = true, .pin_to_cores = false};
  if (timeout) options.timeout = Seconds(*timeout);
  const auto point = meeting.is_none() ? std::nullopt : std::optional(meeting_point_of(meeting));
  const Wait wait;
  const auto job = point ? std::make_shared<Job>(options, *point) : std::make_shared<Job>(options);
  current_job() = job;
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

void bind_job(nb::module_& module) {
  module.def("join", join, "backend"_a, "timeout"_a.none(), "meeting"_a.none());
  module.def("leave", [] { current_job().exchange(nullptr); }, nb::call_guard<Wait>());
  module.def("was_launched", was_launched);
  module.def("fail", fail);
  module.def("watch_for_ctrl_c", [] { watch_for_ctrl_c(interrupt); });
}

}  // namespace lockstep::python
