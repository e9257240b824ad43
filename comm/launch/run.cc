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

/// How many jobs came before this rank's current one. Only Lockstep's launcher restarts ranks, so a
/// count that any other process has inherited is not its own. First call this before joining.
int& restarts() {
  static int count = variable("LOCKSTEP_RANK")
                         ? parse_number<int>(variable("LOCKSTEP_RESTARTS").value_or("")).value_or(0)
                         : 0;
  return count;
}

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
  for (int count = 0;; ++count) {
    plan.environment["LOCKSTEP_RESTARTS"] = std::to_string(count);
    const LaunchResult result = launch_job(plan);
    if (count >= options.max_restarts || options.min_world_size > 0 || !is_worth_a_restart(result))
      return result.status;
    print_line(fmt::format("restart {} of at most {}", count + 1, options.max_restarts));
  }
}

/// Joins the job, runs the body, and returns the job's failure. It sets `regrouping` if the ranks
/// are to hold roll calls.
std::optional<Error> run_job(const Placement& placement, const JobOptions& options,
                             const Body& body, const std::shared_ptr<Carryover>& carryover,
                             std::unique_ptr<Regrouping>& regrouping) try {
  const std::shared_ptr<Session> session = join(placement, options);
  if (options.min_world_size > 0) session->carryover = carryover;
  if (options.min_world_size > 0 && !regrouping) regrouping = hold_roll_calls(*session);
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
      session->link().post(Notice::all_done);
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
  carryover->is_replacement = restarts() > 0;
  std::unique_ptr<Regrouping> regrouping;
  // Before the first job, since the others go on even if a replacement's first job fails to start.
  if (options.min_world_size > 0 && placement.supervised())
    regrouping = std::make_unique<AskingLauncher>(placement);
  while (const std::optional<Error> failure =
             run_job(placement, options, body, carryover, regrouping)) {
    const std::optional<Placement> next =
        regrouping ? regrouping->after(*failure, options) : std::nullopt;
    if (!next) return report(*failure);
    placement = *next;
    gpu::recover();
    gpu::keep_local_rank();
    ++restarts();
  }
  return 0;
}

/// Checks the options against the launcher that started this process. Returns nothing if this
/// process is to start the ranks itself.
std::optional<Placement> fit(const Placement& placement, JobOptions& options, bool is_sized) {
  // Another launcher's single task, as in `srun --gpus 3 trainer --world-size 3`, is only a place
  // to start the ranks from.
  if (placement.world_size == 1 && !placement.supervised() &&
      ((is_sized && options.world_size > 1) || options.max_restarts > 0)) {
    if (!is_sized) options.world_size = 1;
    return std::nullopt;
  }
  if (is_sized && options.world_size != placement.world_size) {
    bad_input("--world-size {} conflicts with the world size of {} from {}; leave it out",
              options.world_size, placement.world_size, placement.launcher);
  }
  check_min_world_size(options, placement.world_size);
  if (options.max_restarts > 0 && !(placement.supervised() && variable("LOCKSTEP_RESTARTS"))) {
    bad_input(
        "restarts (--max-restarts, JobOptions::max_restarts) cannot work under {}; have that "
        "start the job again, to resume it",
        placement.launcher);
  }
  return placement;
}

}  // namespace
}  // namespace detail

int run(int argc, char** argv, const std::function<void(Group&, Store&)>& body,
        const JobOptions& defaults) try {
  using namespace detail;
  std::optional<Placement> placement;
  JobOptions options;
  Warnings warnings;
  reserve_standard_streams();  // Before CUDA's driver opens anything.
  heed_signals_as_pid_1();
  try {
    if (has_joined()) bad_argument("this process has already joined a job; use lockstep::run once");
    placement = find_placement();
    const JobFlags flags = find_job_flags(argc, argv, warnings);
    options = resolve_options(defaults, flags);
    if (placement) placement = fit(*placement, options, flags.contains("--world-size"));
  } catch (const Error& error) {
    return refuse(error);
  }
  if (!placement) return launch_self(argc, argv, options);
  if (placement->rank == 0) std::ranges::for_each(warnings, print_warning);
  return run_rank(*placement, options, body);
} catch (const Error& error) {
  return detail::report(error);
} catch (const std::system_error& error) {
  return detail::report({ErrorKind::startup, detail::message_of(error)});
}

int run(int argc, char** argv, const std::function<void(Group&)>& body,
        const JobOptions& defaults) {
  return run(argc, argv, [&](Group& world, Store&) { body(world); }, defaults);
}

int restarts_so_far() { return detail::restarts(); }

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
