#include <algorithm>
#include <array>

#include <lockstep/comm/run.h>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/os/process.h"
#include "base/os/signals.h"
#include "base/text.h"
#include "comm/launch/join.h"
#include "comm/launch/settings.h"

namespace lockstep {
namespace detail {

struct JobAccess {
  static Job from(std::shared_ptr<Session> session) { return Job(std::move(session)); }
};

namespace {

int report(const Error& error) {
  print_failure_once(error);
  return exit_status_for(error);
}

/// Any other cause would come again.
bool is_worth_a_restart(const LaunchResult& result) {
  constexpr std::array kinds{ErrorKind::killed,       ErrorKind::exited,    ErrorKind::vanished,
                             ErrorKind::unresponsive, ErrorKind::transport, ErrorKind::gpu};
  return result.status == 1 && result.failure &&
         std::ranges::count(kinds, result.failure->kind()) > 0;
}

int launch_self(int argc, char** argv, const JobOptions& options) {
  LaunchPlan plan{own_executable(), {argv, argv + argc}, world_size_to_start(options)};
  plan.heartbeat_limit = options.heartbeat_limit;
  for (int restarts = 0;; ++restarts) {
    plan.environment["LOCKSTEP_RESTARTS"] = std::to_string(restarts);
    const LaunchResult result = launch_job(plan);
    if (restarts >= options.max_restarts || !is_worth_a_restart(result)) return result.status;
    write_fully(STDERR_FILENO, signed_line(fmt::format("restart {} of at most {}", restarts + 1,
                                                       options.max_restarts)));
  }
}

int run_rank(const Placement& placement, const JobOptions& options,
             const std::function<void(Group&, Store&)>& body) {
  const std::shared_ptr<Session> session = join(placement, options);
  Job job = JobAccess::from(session);
  try {
    Store store = job.store();
    body(job.world(), store);
  } catch (...) {
    job.fail(std::current_exception());
  }
  const std::optional<Error> failure = session->leave();
  session->failure_was_seen = true;  // In the status that is returned.
  return failure ? report(*failure) : 0;
}

}  // namespace
}  // namespace detail

int run(int argc, char** argv, const std::function<void(Group&, Store&)>& body,
        const JobOptions& defaults) {
  std::optional<detail::Placement> placement;
  JobOptions options;
  detail::reserve_standard_streams();  // Before CUDA's driver opens anything.
  detail::heed_signals_as_pid_1();
  try {
    detail::check_not_joined();
    placement = detail::find_placement();
    const detail::JobFlags flags = detail::find_job_flags(argc, argv);
    options = detail::resolve_options(defaults, flags);
    // Another launcher's single task, as in `srun --gpus 3 trainer --world-size 3`, is only a place
    // to start the ranks from.
    const bool is_sized = flags.contains("--world-size");
    if (placement && placement->world_size == 1 && !placement->supervised() &&
        ((is_sized && options.world_size > 1) || options.max_restarts > 0)) {
      if (!is_sized) options.world_size = 1;
      placement.reset();
    }
    if (placement && is_sized && options.world_size != placement->world_size) {
      detail::bad_input("--world-size {} conflicts with the world size of {} from {}; leave it out",
                        options.world_size, placement->world_size, placement->launcher);
    }
    if (placement && options.max_restarts > 0 &&
        !(placement->supervised() && detail::variable("LOCKSTEP_RESTARTS"))) {
      detail::bad_input(
          "restarts (--max-restarts, JobOptions::max_restarts) cannot work under {}; have that "
          "start the job again, to resume it",
          placement->launcher);
    }
  } catch (const Error& error) {
    return refuse(error);
  }
  if (placement && placement->rank == 0)
    std::ranges::for_each(detail::find_repeated_job_flags(argc, argv), print_warning);
  try {
    return placement ? detail::run_rank(*placement, options, body)
                     : detail::launch_self(argc, argv, options);
  } catch (const Error& error) {
    return detail::report(error);
  }
}

int run(int argc, char** argv, const std::function<void(Group&)>& body,
        const JobOptions& defaults) {
  return run(argc, argv, [&](Group& world, Store&) { body(world); }, defaults);
}

int restarts_so_far() {
  const bool is_rank = detail::variable("LOCKSTEP_RANK") || detail::has_joined();
  return is_rank ? detail::parse_number<int>(detail::variable("LOCKSTEP_RESTARTS").value_or(""))
                       .value_or(0)
                 : 0;
}

int refuse(const Error& error) {
  // Through the coordinator, which prints one cause however many ranks have it.
  try {
    detail::check_not_joined();
    if (const std::optional<detail::Placement> placement = detail::find_placement()) {
      const JobOptions brief{.backend = "", .start_timeout = Seconds(30)};
      return detail::report(detail::join(*placement, brief)->fail(std::make_exception_ptr(error)));
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
  }
  detail::write_fully(STDERR_FILENO, detail::signed_line(error.what()));
  return detail::exit_status_for(error);
}

}  // namespace lockstep
