#include <lockstep/comm/job.h>

#include "base/errors.h"
#include "comm/backends/choice.h"
#include "comm/launch/join.h"
#include "comm/launch/settings.h"

namespace lockstep {
namespace {

std::shared_ptr<detail::Session> join_job(const JobOptions& defaults, const MeetingPoint* meeting) {
  detail::watch_for_uncaught_exceptions();
  if (detail::is_in_job())
    detail::bad_argument("this process has already joined a job; let that Job end first");
  const std::optional<detail::Placement> placement =
      meeting != nullptr ? detail::placement_at(*meeting) : detail::find_placement();
  if (!placement) {
    detail::bad_input("no launcher started this program; run it as: lockstep-run -n 4 {}",
                      program_invocation_name);
  }
  if (defaults.max_restarts != 0)
    detail::bad_argument("a Job cannot start its ranks again; max_restarts is for lockstep::run");
  if (defaults.min_world_size != 0)
    detail::bad_argument("a Job cannot regroup; min_world_size is for lockstep::run");
  return detail::join(*placement, detail::resolve_options(defaults));
}

}  // namespace

bool was_launched() { return detail::find_placement().has_value(); }

Job::Job(const JobOptions& defaults) : Job(join_job(defaults, nullptr)) {}

Job::Job(const JobOptions& defaults, const MeetingPoint& meeting)
    : Job(join_job(defaults, &meeting)) {}

Job::Job(std::shared_ptr<detail::Session> session)
    : session_(std::move(session)), world_(session_, session_->world()) {
  session_->connect([](const JobOptions& options, detail::BackendSetup setup) {
    setup.leave_at_exit = detail::leave_at_exit;
    return detail::make_backend(options, setup);
  });
  detail::leave_at_exit();
}

Job::~Job() {
  if (std::uncaught_exceptions() > exceptions_at_start_) session_->fail(nullptr);
  detail::leave(*session_);
}

Store Job::store() const { return session_->store(); }

Error Job::fail(const std::exception_ptr& cause) { return session_->fail(cause); }

}  // namespace lockstep
