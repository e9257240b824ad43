#include "comm/launch/regrouping.h"

#include <algorithm>
#include <array>
#include <thread>

#include <fmt/format.h>

#include "base/gpu/waiting.h"
#include "base/os/process.h"
#include "base/text.h"
#include "base/wire.h"
#include "comm/launch/settings.h"

namespace lockstep::detail {
namespace {

class AskingLauncher : public Regrouping {
 public:
  explicit AskingLauncher(Placement first)
      : first_(std::move(first)),
        status_port_(parse_whole("LOCKSTEP_STATUS_PORT",
                                 variable("LOCKSTEP_STATUS_PORT").value_or(""), 1, 65535)),
        round_(restarts_so_far()) {}

  std::optional<Placement> after(const Error& cause, JobOptions& /*options*/) override {
    if (!is_loss(cause)) return {};
    const Invitation invitation = await_invitation();
    const auto own = std::ranges::find(invitation.members, first_.rank);
    if (own == invitation.members.end()) return {};
    Placement next = first_;
    next.rank = static_cast<int>(own - invitation.members.begin());
    next.world_size = static_cast<int>(invitation.members.size());
    next.port = std::stoi(invitation.store);
    return next;
  }

 private:
  /// It has no members if the launcher is gone.
  Invitation await_invitation() {
    for (int looks = 0;; pause_after(++looks)) {
      try {
        const RegroupStatus status =
            StatusPort::read(first_.host, status_port_, first_.token, Seconds(60));
        if (std::exchange(round_, status.round) < status.round) return status.invitation;
      } catch (const std::system_error& error) {
        if (error.code() != std::errc::timed_out && error.code() != std::errc::connection_reset)
          return {};
      } catch (const wire::Malformed&) {
        return {};  // Another program has taken its port.
      }
    }
  }

  Placement first_;
  int status_port_;
  int round_;
};

}  // namespace

bool is_loss(const Error& cause) {
  constexpr std::array kinds{ErrorKind::killed, ErrorKind::exited, ErrorKind::vanished,
                             ErrorKind::unresponsive};
  return cause.signal() == 0 && std::ranges::count(kinds, cause.kind()) > 0;
}

std::string why_too_few(const std::vector<int>& survivors, int min_world_size) {
  if (std::ssize(survivors) >= min_world_size) return "";
  return fmt::format("cannot go on: {} {} left, and --min-world-size is {}", survivors.size(),
                     verb_for(survivors, "rank is", "ranks are"), min_world_size);
}

std::unique_ptr<Regrouping> ask_launcher(const Placement& first) {
  return std::make_unique<AskingLauncher>(first);
}

void pause_after(int looks) {
  std::this_thread::sleep_for(std::chrono::milliseconds(std::min(looks, 50)));
}

}  // namespace lockstep::detail

namespace lockstep {

Carryover* Carryover::of(const Group& group) { return detail::session_of(group).carryover.get(); }

bool leave_to_regroup(const Group& group, const Error& cause) {
  if (Carryover::of(group) == nullptr || !detail::is_loss(cause)) return false;
  detail::session_of(group).leave();
  detail::gpu::recover();
  return true;
}

}  // namespace lockstep
