#include <algorithm>

#include <lockstep/comm/run.h>

#include "base/errors.h"
#include "base/gpu/waiting.h"
#include "base/os/console.h"
#include "base/os/process.h"
#include "base/os/signals.h"
#include "base/text.h"
#include "comm/launch/join.h"
#include "comm/launch/regrouping.h"

namespace lockstep {
namespace detail {

struct JobAccess {
  static Job from(std::shared_ptr<Session> session) { return Job(std::move(session)); }
};

namespace {

using Body = std::function<void(Group&, Store&)>;

int regroupings = 0;

int report(const Error& error) {
  print_failure_once(error);
  return exit_status_for(error);
}

/// Any other cause would end the restarted job too.
bool is_worth_a_restart(const LaunchResult& result) {
  return result.status == 1 && result.failure &&
         (is_loss(*result.failure) || result.failure->kind() == ErrorKind::transport ||
          result.failure->kind() == ErrorKind::gpu);
}

void check_min_world_size(const JobOptions& options, int world_size) {
  if (options.min_world_size < 0 || options.min_world_size > world_size) {
    bad_input("--min-world-size must be from 1 to the world size of {}, not {}", world_size,
              options.min_world_size);
  }
}

int launch_self(int argc, char** argv, const JobOptions& options) {
  LaunchPlan plan{own_executable(), {argv, argv + argc}, world_size_to_start(options)};
  plan.heartbeat_limit = options.heartbeat_limit;
  check_min_world_size(options, plan.world_size);
  plan.max_replacements = options.max_restarts;
  for (int restarts = 0;; ++restarts) {
    plan.environment["LOCKSTEP_RESTARTS"] = std::to_string(restarts);
    const LaunchResult result = launch_job(plan);
    if (restarts >= options.max_restarts || options.min_world_size > 0 ||
        !is_worth_a_restart(result))
      return result.status;
    print_line(fmt::format("restart {} of at most {}", restarts + 1, options.max_restarts));
  }
}

/// Joins the job and runs the body. `regrouping` is set once the process could outlive a loss.
/// Returns the job's failure.
std::optional<Error> run_job(const Placement& placement, const JobOptions& options,
                             const Body& body, const std::shared_ptr<Carryover>& carryover,
                             std::unique_ptr<Regrouping>& regrouping) try {
  const std::shared_ptr<Session> session = join(placement, options);
  if (options.min_world_size > 0) session->carryover = carryover;
  if (options.min_world_size > 0 && !regrouping)
    regrouping = placement.supervised() ? std::make_unique<AskingLauncher>(placement)
                                        : hold_roll_calls(*session, placement);
  if (regrouping) regrouping->has_joined();
  if (regrouping && restarts_so_far() > 0 && placement.rank == 0) {
    const int size = placement.world_size;
    print_line(fmt::format("going on with {} {}", size, size == 1 ? "rank" : "ranks"));
  }
  Job job = JobAccess::from(session);
  if (regrouping) regrouping->has_connected();
  bool all_are_done = false;
  try {
    Store store = job.store();
    body(job.world(), store);
    if (regrouping) {
      // Otherwise a rank that had finished would be missed in a later roll call.
      job.world().barrier();
      session->link().post(AllDone{});
      all_are_done = true;
    }
  } catch (...) {
    job.fail(std::current_exception());
  }
  std::optional<Error> failure = session->leave();
  session->failure_was_seen = true;  // In the status that is returned.
  if (all_are_done && failure && is_loss(*failure)) return std::nullopt;
  return failure;
} catch (const Error& error) {
  return error;
}

int run_rank(Placement placement, JobOptions options, const Body& body) {
  const auto carryover = std::make_shared<Carryover>();
  carryover->is_replacement = variable("LOCKSTEP_RESTARTS").value_or("0") != "0";
  std::unique_ptr<Regrouping> regrouping;
  // The others go on even if a replacement's first job fails to start, so it must go with them.
  if (options.min_world_size > 0 && restarts_so_far() > 0 && placement.supervised())
    regrouping = std::make_unique<AskingLauncher>(placement);
  while (const std::optional<Error> failure =
             run_job(placement, options, body, carryover, regrouping)) {
    const std::optional<Placement> next =
        regrouping ? regrouping->after(*failure, options) : std::nullopt;
    if (!next) return report(*failure);
    placement = *next;
    gpu::recover();
    gpu::keep_local_rank();
    ++regroupings;
  }
  return 0;
}

}  // namespace
}  // namespace detail

int run(int argc, char** argv, const std::function<void(Group&, Store&)>& body,
        const JobOptions& defaults) {
  std::optional<detail::Placement> placement;
  JobOptions options;
  detail::Warnings warnings;
  detail::reserve_standard_streams();  // Before CUDA's driver opens anything.
  detail::heed_signals_as_pid_1();
  try {
    if (detail::has_joined())
      detail::bad_argument("this process has already joined a job; use lockstep::run once");
    placement = detail::find_placement();
    const detail::JobFlags flags = detail::find_job_flags(argc, argv, warnings);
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
    if (placement) detail::check_min_world_size(options, placement->world_size);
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
  if (placement && placement->rank == 0) std::ranges::for_each(warnings, print_warning);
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
  const std::string at_start = is_rank ? detail::variable("LOCKSTEP_RESTARTS").value_or("") : "";
  return detail::parse_number<int>(at_start).value_or(0) + detail::regroupings;
}

int refuse(const Error& error) {
  // Through the coordinator, which prints one cause however many ranks have it.
  try {
    if (const auto placement = detail::has_joined() ? std::nullopt : detail::find_placement()) {
      const JobOptions brief{.backend = "", .start_timeout = Seconds(30)};
      return detail::report(detail::join(*placement, brief)->fail(std::make_exception_ptr(error)));
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
  }
  detail::print_line(error.what());
  return detail::exit_status_for(error);
}

Carryover* Carryover::of(const Group& group) { return detail::session_of(group).carryover.get(); }

bool leave_to_regroup(const Group& group, const Error& cause) {
  if (Carryover::of(group) == nullptr || !detail::is_loss(cause)) return false;
  detail::session_of(group).leave();
  detail::gpu::recover();
  return true;
}

}  // namespace lockstep
