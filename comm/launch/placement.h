// What a process learns from its environment and its flags. placement.cc finds which rank it is and
// where to meet. settings.cc makes its JobOptions.
#pragma once

#include <lockstep/comm/job.h>
#include <lockstep/comm/launch.h>

#include "base/os/process.h"
#include "base/text.h"

namespace lockstep::detail {

enum class MeetingPlace : std::uint8_t {
  launcher,      ///< Lockstep's launcher holds the store, at `host` and `port`.
  rank_zero,     ///< Rank 0 opens the store at `host` and `port`.
  local_socket,  ///< Rank 0 opens it on a Unix socket named after `job`.
  torch_agent,   ///< torchrun's agent holds `host` and `port`; rank 0 leaves its own port there.
  other_store,   ///< Rank 0 is at `host`, and leaves its port in the store of `meeting`.
};

struct Placement {
  std::string launcher;  ///< Its name, for messages.
  int rank = 0;
  int world_size = 0;
  bool one_host = false;    ///< All ranks are known to be on this host.
  bool many_hosts = false;  ///< torchrun says that some are not.
  MeetingPlace place = MeetingPlace::launcher;
  std::string host;
  int port = 0;
  std::string job;
  std::string token;  ///< The job's secret. If it is empty, the user's file has that.
  MeetingPoint meeting;
  std::vector<int> former_ranks;  ///< After a regrouping: the number that each rank had before.

  bool supervised() const { return place == MeetingPlace::launcher; }
};

/// Nothing if no launcher started this process. Of several launchers the innermost wins: Lockstep's
/// own, then torchrun or a person, then MPI, then Slurm. A set of variables that is incomplete or
/// makes no sense is an Error of kind `input`, never a world of one.
std::optional<Placement> find_placement();

Placement placement_at(const MeetingPoint& meeting);

/// What Lockstep's launcher tells each of its ranks.
struct LauncherContact {
  std::string token;
  int store_port;
  int status_port;
  int port_for_pytorch;  ///< Only for a plan that is `like_torchrun`.
  int restarts;
};

/// How that launcher starts a rank. It sets the variables that `find_placement` reads.
Command command_for_rank(const LaunchPlan& plan, int rank, const LauncherContact& launcher);

/// The first name in one of Slurm's lists, such as "n01" in "n[01-04,7],m2".
std::string first_node(const std::string& list);

/// Values as they were typed, by flag: "--world-size", "--backend" or "--timeout".
using JobFlags = std::map<std::string, std::string>;

/// Picks the flags out of a command line, up to a "--", and ignores the rest. It adds a warning for
/// each flag that was given twice, with different values.
JobFlags find_job_flags(int argc, const char* const* argv, Warnings& warnings);

/// A flag overrides the environment, which overrides `options`. A bad value is an Error of kind
/// `input` that quotes it. This also checks that the backend can run here. The world size is 0
/// unless somebody chose one.
JobOptions resolve_options(JobOptions options, const JobFlags& flags = {});

/// LOCKSTEP_HEARTBEAT_LIMIT, or else `otherwise`.
Seconds resolve_heartbeat_limit(Seconds otherwise);

/// The one that was chosen. Else a rank for each GPU, if the job is to use them. Else one for each
/// core that this process may use, up to 8.
int world_size_to_start(const JobOptions& options);

/// `text` as a whole number from `least` to `most`, or else an `input` Error that names `name`.
int parse_whole(std::string_view name, std::string_view text, int least, int most);

}  // namespace lockstep::detail
