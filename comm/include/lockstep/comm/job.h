#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/base/error.h>
#include <lockstep/comm/group.h>
#include <lockstep/comm/store.h>

namespace lockstep {

namespace detail {
struct JobAccess;
}  // namespace detail

/// A program's own defaults. The environment variable named beside each overrides it, and a flag
/// overrides both.
struct JobOptions {
  /// `--world-size`: how many ranks `run` starts; a Job does not use it. 0 means one for each GPU,
  /// if the job is to use them, or else one for each usable core, up to 8.
  int world_size = 0;

  /// `--backend`, LOCKSTEP_BACKEND: "auto", or one of `available_backends()`. "auto" takes nccl
  /// if every rank has a GPU of its own, and else shm within each host and gloo between hosts.
  std::string backend = "auto";

  /// Where the program will compute, which `Group::device()` then tells it. If unset, that follows
  /// the backend. `cpu` keeps "auto" away from GPUs, and `cuda` is refused if there is none.
  std::optional<Device> device;

  /// `--timeout`, LOCKSTEP_TIMEOUT: the longest that one call may take. It is the last resort
  /// against a live rank that never arrives; no other fault waits for it.
  Seconds timeout = std::chrono::minutes(30);

  /// LOCKSTEP_START_TIMEOUT: how long a rank waits for the others to join, at most `timeout`.
  Seconds start_timeout = std::chrono::minutes(5);

  /// LOCKSTEP_HEARTBEAT_LIMIT: a rank that is silent for this long is named as unresponsive.
  /// Computing does not make a rank silent, but a debugger does: 0 lifts the limit.
  Seconds heartbeat_limit = std::chrono::seconds(30);

  /// LOCKSTEP_SLOW_WARNING: a warning names a rank that keeps others waiting for this long.
  /// 0 means never.
  Seconds slow_warning = std::chrono::seconds(10);

  /// LOCKSTEP_CHECK_SIGNATURES (1 or 0): whether members compare their calls even where that costs
  /// a message.
  bool check_signatures = true;

  /// LOCKSTEP_PIN_TO_CORES (1 or 0): whether shm may keep each rank on one core. Threads and
  /// programs that a rank then starts are kept there too, so turn it off if a rank computes on
  /// several.
  bool pin_to_cores = true;

  /// How many times `run` starts all ranks again after one has died or frozen. It is for programs
  /// that save their work; see `restarts_so_far`. A Job, and `run` under another launcher, take
  /// only 0.
  int max_restarts = 0;

  /// If this is above 0, `run` carries on when ranks die, freeze or are cut off, as long as this
  /// many remain. Those regroup: they form a new job, and each calls the body again with the
  /// smaller world. Variables outside the body keep their values, and so does the Carryover.
  /// With `max_restarts` too, only the lost ranks are started again. A Job takes only 0.
  int min_world_size = 0;

  /// If this is above 0, `run` starts no more ranks than this unless it is given a world size.
  int max_default_world_size = 0;

  /// Whether a job on nccl has a backend for CPUs too, for its calls on host buffers. They then
  /// never pass through the GPU, but the members of a call must have their buffers on the same kind
  /// of device. It is for programs that cannot say in advance where they will compute.
  bool follow_buffers = false;
};

/// Lets ranks find each other with no launcher, if they know their numbers and already share a
/// store, such as PyTorch's. Rank 0 takes a free port and puts its location in that store, as a
/// line of text. The others read it from there.
struct MeetingPoint {
  int rank = 0;
  int world_size = 1;
  std::string address = "127.0.0.1";  ///< Of rank 0's host.

  /// Rank 0 calls this once. The location is not enough to join: ranks need the job's secret too.
  std::function<void(const std::string& location)> publish;

  /// Returns the latest location. The other ranks call it again and again until they get through.
  std::function<std::string()> look_up;
};

/// Whether a launcher started this process as a rank, so that it can make a Job.
bool was_launched();

/// In a rank, how many times its job has been started again or has regrouped.
int restarts_so_far();

/// The backends in this build.
std::vector<std::string> available_backends();

/// This process's part in a job that a launcher started: `lockstep-run`, torchrun, mpirun, srun, or
/// a person who set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT. A process is in one job at a
/// time. Once its Job has ended, it may set those variables anew and join another.
class Job {
 public:
  /// Blocks until every rank has joined. Throws Error if they cannot, or if there is no launcher.
  explicit Job(const JobOptions& defaults = {});

  /// The same with no launcher.
  Job(const JobOptions& defaults, const MeetingPoint& meeting);

  /// Finishes queued operations and leaves, without waiting for other ranks. The one exception is
  /// rank 0 under a launcher that is not Lockstep's: it holds the store, so it stays to the end.
  /// Leaving because of an exception fails the job. If the job has failed and no call has thrown
  /// that, the process will exit with status 1 instead of 0.
  ~Job();

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// The group of all ranks.
  Group& world() { return world_; }

  /// The store that all ranks share.
  Store store() const;

  /// Ends the job on every rank, with `cause` as this rank's fault. Returns the job's failure,
  /// which is another one if that came first.
  Error fail(const std::exception_ptr& cause);

 private:
  friend struct detail::JobAccess;
  explicit Job(std::shared_ptr<detail::Session> session);

  std::shared_ptr<detail::Session> session_;
  Group world_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace lockstep
