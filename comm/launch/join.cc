#include "comm/launch/join.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/os/signals.h"

namespace lockstep::detail {
namespace {

// Handlers for the end of a process can reach nothing but globals.
struct Joined {
  pid_t pid = 0;  ///< A forked child has a copy of all this, but is no rank.
  std::weak_ptr<Session> session;
  std::optional<Error> unseen_failure;
  std::terminate_handler earlier_handler = nullptr;
};

Joined& joined() {
  static Joined state;
  return state;
}

std::shared_ptr<Session> current_session() {
  return joined().pid == getpid() ? joined().session.lock() : nullptr;
}

[[noreturn]] void exit_with(const Error& error) {
  print_failure_once(error);
  std::fflush(nullptr);
  std::_Exit(exit_status_for(error));
}

void handle_exit(int status, void* /*unused*/) {
  if (status != 0 || joined().pid != getpid() || Session::thread_is_in_call()) return;
  if (const std::shared_ptr<Session> session = current_session()) leave(*session);
  if (const std::optional<Error>& failure = joined().unseen_failure) exit_with(*failure);
}

[[noreturn]] void handle_terminate() {
  if (const std::exception_ptr cause = std::current_exception()) {
    if (const std::shared_ptr<Session> session = current_session()) exit_with(session->fail(cause));
    try {
      std::rethrow_exception(cause);
    } catch (const Error& error) {
      exit_with(error);
    } catch (...) {  // NOLINT(bugprone-empty-catch): not Lockstep's, so the earlier handler's.
    }
  }
  joined().earlier_handler();
  std::abort();
}

}  // namespace

void watch_for_uncaught_exceptions() {
  if (joined().earlier_handler == nullptr) {
    joined().earlier_handler = std::set_terminate(handle_terminate);
  }
}

void leave_at_exit() { on_exit(handle_exit, nullptr); }

std::shared_ptr<Session> join(const Placement& placement, const JobOptions& options) {
  reserve_standard_streams();
  heed_signals_as_pid_1();
  watch_for_uncaught_exceptions();
  joined().pid = getpid();
  set_failure_printed(false);
  leave_at_exit();
  // A Lockstep program that this rank starts is not this rank.
  unsetenv("LOCKSTEP_RANK");
  // Whole lines, and none held back when the rank is killed.
  std::fflush(stdout);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);

  const Link::Settings settings{placement.rank, options.heartbeat_limit, options.slow_warning,
                                placement.supervised(),
                                placement.former_ranks.empty() ? 0 : placement.former_ranks[0]};
  // In a forked child the destructor would wait for threads that only the parent has.
  const std::shared_ptr<Session> session(
      new Session(rendezvous(placement, options), settings, placement.world_size, options),
      [](Session* ending) {
        if (!ending->link().is_inherited()) delete ending;
      });
  joined().session = session;
  return session;
}

void leave(Session& session) {
  const std::optional<Error> failure = session.leave();
  if (failure && !session.failure_was_seen) joined().unseen_failure = failure;
}

bool has_joined() { return joined().pid != 0; }

void check_not_joined() {
  if (has_joined()) {
    bad_argument("this process has already joined a job; use lockstep::run once");
  }
}

bool is_in_job() {
  const std::shared_ptr<Session> session = joined().session.lock();
  return session && !session->has_left();
}

}  // namespace lockstep::detail
