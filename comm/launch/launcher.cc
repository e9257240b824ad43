// The launcher supervises a job. It starts the ranks, and decides what happens when one ends, fails
// or is told to stop. placement.cc has what it tells a rank, and output.h carries their lines.
#include <sys/resource.h>
#include <sys/wait.h>

#include <numeric>

#include <lockstep/comm/launch.h>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/os/process.h"
#include "base/os/signals.h"
#include "base/text.h"
#include "comm/control/server.h"
#include "comm/group/backend.h"
#include "comm/launch/output.h"
#include "comm/launch/placement.h"
#include "comm/launch/regrouping.h"

namespace lockstep::detail {
namespace {

// How long a rank may live on after a failure. One that has been given the Error, or has work to
// save, gets longer, because it may be cleaning up.
constexpr Seconds grace_while_unaware{2};
constexpr Seconds grace_once_noticed{30};

constexpr int launcher_itself = -1;

/// Each rank costs the launcher five descriptors.
void allow_descriptors_for(int world_size) {
  rlimit limit{};
  const auto needed = static_cast<rlim_t>(world_size) * 5 + 256;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) return;
  limit.rlim_cur = std::min(needed, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

class Launcher {
 public:
  explicit Launcher(const LaunchPlan& plan)
      : plan_(plan), ranks_(plan.world_size), members_(plan.world_size) {
    std::iota(members_.begin(), members_.end(), 0);
    numbered_ = members_;
  }

  LaunchResult run() {
    loop_.on_signals({SIGCHLD}, [this](int) {
      reap();
      orphans_.reap();
    });
    loop_.on_signals(stop_signals_to_handle(), [this](int signal) { stop(signal); });
    if (heeds_sigpipe_) loop_.on_signals({SIGPIPE}, [](int) {});  // The write fails too.
    loop_.every(Seconds(0.05), [this](Seconds elapsed) { tick(elapsed); });

    open_server();
    for (const int index : members_) start(index);
    loop_.run();

    if (!failure_) failure_ = server().failure();
    // It is no failure if a rank is lost after every body has returned. But the loss may have made
    // us open a next job, which then fails to start because nobody joins it.
    if (failure_ && all_are_done_ &&
        (is_loss(failure_->error()) || failure_->kind == ErrorKind::startup))
      failure_.reset();
    server().write_trace();
    report();
    LaunchResult result{.stop_signal = stop_signal_};
    if (failure_) {
      result.failure = failure_->error();
      result.status = stop_signal_ ? 128 + *stop_signal_ : exit_status_for(failure_->error());
    }
    for (const Rank& rank : ranks_)
      result.rank_statuses.push_back(shell_status(rank.status.value_or(0)));
    return result;
  }

 private:
  struct Rank {
    std::unique_ptr<Process> process;
    std::optional<int> status;
    Seconds suspended_for{};
    bool noticed = false;
    bool promised_to_stop = false;
    bool is_accounted_for = false;  ///< A report has named it, or the launcher has killed it.

    void take(Notice notice) {
      if (notice == Notice::has_error) noticed = true;
      if (notice == Notice::stops_by_itself) promised_to_stop = true;
      if (notice == Notice::must_be_stopped) promised_to_stop = false;
    }
  };

  Server& server() { return *servers_.back(); }

  /// Opens the store and the coordinator for a job of the `members_`. They have their own thread,
  /// so heartbeats go on even while a slow reader of our output blocks this one.
  void open_server() {
    Descriptor listener = listen_tcp("127.0.0.1", 0);
    port_ = local_port(listener);
    const auto later = [this, job = servers_.size() + 1](std::function<void()> action) {
      loop_.post([this, job, action = std::move(action)] {
        if (job == servers_.size()) action();
      });
    };
    const Server::Events events{
        .failed = [=, this](const Failure& failure) { later([=, this] { on_failure(failure); }); },
        .warn = [=, this](const auto& text) { later([=, this] { say("warning: " + text); }); },
        .notice =
            [=, this](int rank, Notice notice) {
              if (notice == Notice::all_done) all_are_done_ = true;  // Even from an earlier job.
              later([=, this] { member(rank).take(notice); });
            },
        .started = [=, this](const Hello& hello) { later([=, this] { on_start(hello); }); }};
    Coordinator::Settings settings{.world_size = world_size(), .supervised = true};
    for (const int index : members_) settings.former_ranks.push_back(number_of(index));
    servers_.push_back(std::make_unique<Server>(std::move(listener), Server::Credentials{token_},
                                                settings, events));
  }

  void on_start(const Hello& of_any_rank) {
    min_world_size_ = of_any_rank.min_world_size;
    numbered_ = members_;
    for (const int index : members_) ranks_[index].noticed = false;
  }

  int number_of(int index) const { return index_in(numbered_, index); }
  int world_size() const { return static_cast<int>(members_.size()); }
  Rank& member(int rank) { return ranks_[members_[rank]]; }

  bool all_promised_to_stop() const {
    return std::ranges::all_of(members_, [&](int index) { return ranks_[index].promised_to_stop; });
  }

  void start(int index) {
    Rank& rank = ranks_[index];
    const auto [out, err] = output_.open(index);
    const Command command =
        command_for_rank(plan_, index,
                         {.token = token_,
                          .store_port = port_,
                          .status_port = status_port_.port(),
                          .port_for_pytorch = port_for_pytorch_ ? local_port(port_for_pytorch_) : 0,
                          .restarts = rounds_});
    rank.process = std::make_unique<Process>(command, index == 0 ? STDIN_FILENO : -1, out.get(),
                                             err ? err.get() : out.get());
    orphans_.leave_alone(rank.process->pid());
  }

  /// Ctrl-C ends a `tee` that reads our output, perhaps before the signal has been seen here. The
  /// ranks must still get to save their work.
  void lose_output(int fd) {
    if (stop_signal_) return;
    const bool pipe_broke = errno == EPIPE && heeds_sigpipe_;
    const std::string reason = last_system_error();
    if (pipe_broke && all_promised_to_stop()) {
      stop(SIGTERM);
    } else if (pipe_broke) {
      ranks_.clear();
      orphans_.end_all();
      die_of(SIGPIPE);
    } else if (fd == STDOUT_FILENO) {
      server().fail({ErrorKind::stopped, "cannot write to standard output: " + reason});
    }
  }

  void say(const std::string& message) {
    output_.write(launcher_itself, STDERR_FILENO, signed_line(message));
  }

  void reap() {
    for (int index = 0; index < plan_.world_size; ++index) {
      Rank& rank = ranks_[index];
      if (rank.status) continue;
      rank.status = rank.process->poll();
      if (!rank.status) continue;
      const int place = index_in(members_, index);
      if (place < world_size()) server().report_exit(place, *rank.status);
      output_.finish(index);
    }
    if (!std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.status.has_value(); }))
      return;
    // Wait until the server reports the failure. Even if all have died, they may be replaced.
    if (!failure_ && server().failure()) return;
    if (!all_ended_at_) all_ended_at_ = running_for_;
    if (!orphans_.wind_down(running_for_ - *all_ended_at_)) return;
    // A rank's children may have written more since the rank itself ended.
    for (int index = 0; index < plan_.world_size; ++index) output_.finish(index);
    // Posted, so that a stop signal that came with the last death is handled first.
    loop_.post([this] { loop_.stop(); });
  }

  void stop(int signal) {
    const bool insists = stop_signal_.has_value();
    // One request can come twice, as from `timeout`, and must not cut short the ranks' saving.
    if (insists && is_saving_ &&
        (running_for_ - stopped_at_ < Seconds(1) || is_warning_signal(signal)))
      return;
    if (!insists) {
      stop_signal_ = signal;
      stopped_at_ = running_for_;
      is_saving_ = all_promised_to_stop();
    }
    if (insists || !is_saving_) {
      // Ctrl-C reaches the ranks too, and their deaths may have been seen first. The signal is the
      // true cause of those.
      const Failure stopped{ErrorKind::stopped, "stopped by " + name_signal(signal)};
      if (!failure_ || failure_->kind == ErrorKind::killed) failure_ = stopped;
      server().fail(stopped);
    }
    for (Rank& rank : ranks_) insists ? kill(rank) : rank.process->signal(signal);
  }

  static void kill(Rank& rank) {
    if (!rank.process->poll()) rank.is_accounted_for = true;
    rank.process->signal(SIGKILL);
  }

  /// A failure names only the first loss that the coordinator learns of. This names the others.
  void name_further_losses(const std::vector<int>& indices) {
    for (const int index : indices) {
      Rank& rank = ranks_[index];
      const std::optional<int> status = rank.process->poll();
      // Once the job has failed for good, any other way to end may be an effect of that.
      if (!status || (failure_ && !(WIFSIGNALED(*status) && WTERMSIG(*status) == SIGKILL)) ||
          std::exchange(rank.is_accounted_for, true))
        continue;
      say(fmt::format("rank {} (pid {}) {}", number_of(index), rank.process->pid(),
                      WIFSIGNALED(*status)
                          ? "was also killed by " + name_signal(WTERMSIG(*status))
                          : fmt::format("also exited, with status {}", WEXITSTATUS(*status))));
    }
  }

  void on_failure(const Failure& failure) {
    const bool regroups = min_world_size_ > 0 && is_loss(failure.error());
    std::vector<int> survivors;
    for (int rank = 0; rank < world_size(); ++rank) {
      Rank& one = member(rank);
      const bool is_blamed = std::ranges::count(failure.ranks, rank) > 0;
      one.is_accounted_for = one.is_accounted_for || is_blamed;
      if (is_blamed && (regroups || failure.kind == ErrorKind::unresponsive)) {
        kill(one);
      } else if (!one.process->poll()) {
        survivors.push_back(members_[rank]);
      }
    }
    if (regroups && !failure_ && !all_are_done_) return regroup(failure, survivors);
    if (!failure_) failure_ = failure;
    ++rounds_;
    invite({});
  }

  /// Lost ranks are replaced only while none has been left out. So a replacement has the rank of
  /// its predecessor, and its GPU.
  void regroup(const Failure& failure, const std::vector<int>& survivors) {
    const bool replaces = ++rounds_ <= plan_.max_replacements;
    std::string refusal = replaces ? "" : why_too_few(survivors, min_world_size_);
    if (stop_signal_) refusal = "not going on, since the job was told to stop";
    if (!refusal.empty()) {
      failure_ = failure;
      failure_->message += "\n" + refusal;
      return invite({});
    }
    say(failure.message);
    std::vector<int> lost;
    std::ranges::set_difference(members_, survivors, std::back_inserter(lost));
    name_further_losses(lost);
    if (!replaces) members_ = survivors;
    open_server();
    for (const int index : members_) {
      ranks_[index].noticed = true;  // Until it has joined the next job, it may be saving.
      ranks_[index].promised_to_stop = false;
      if (std::ranges::count(survivors, index) == 0) replace(index);
    }
    invite({.members = members_, .store = std::to_string(port_)});
  }

  void invite(Invitation invitation) {
    invitation.rounds.resize(invitation.members.size());
    status_port_.publish({.round = rounds_, .invitation = std::move(invitation)});
  }

  void replace(int index) {
    output_.finish(index);
    say(fmt::format("replacing rank {}: restart {} of at most {}", index, rounds_,
                    plan_.max_replacements));
    ranks_[index] = {};
    start(index);
  }

  void tick(Seconds elapsed) {
    reap();
    running_for_ += elapsed;
    if (plan_.deadline && running_for_ > *plan_.deadline) {
      server().fail(
          {ErrorKind::stopped, "the job missed its deadline of " + name_duration(*plan_.deadline)});
    }
    if (!failure_) return look_for_suspended_ranks(elapsed);
    failed_for_ += elapsed;
    if (failed_for_ > grace_while_unaware + Seconds(0.5)) report();
    for (Rank& rank : ranks_) {
      const bool may_be_saving =
          (rank.noticed || rank.promised_to_stop) && !rank.process->is_suspended();
      if (failed_for_ > (may_be_saving ? grace_once_noticed : grace_while_unaware)) kill(rank);
    }
  }

  /// A rank sends no heartbeat until it has joined, but its parent can see that it is suspended.
  void look_for_suspended_ranks(Seconds elapsed) {
    for (int index = 0; index < world_size() && heartbeat_limit_ > Seconds::zero(); ++index) {
      Rank& rank = member(index);
      rank.suspended_for = rank.process->is_suspended() ? rank.suspended_for + elapsed : Seconds();
      if (rank.suspended_for < heartbeat_limit_) continue;
      server().report_suspension(index, heartbeat_limit_);
      if (all_are_done_) rank.process->signal(SIGKILL);  // It may have left, and has no heartbeat.
    }
  }

  /// Prints the failure after the ranks' last output, so that the cause is the last thing on the
  /// screen.
  void report() {
    if (!failure_ || std::exchange(reported_, true)) return;
    const bool lost_a_rank = is_loss(failure_->error()) && !stop_signal_;
    say(failure_->message);
    if (lost_a_rank) name_further_losses(members_);
  }

  const LaunchPlan& plan_;
  const Seconds heartbeat_limit_ = resolve_heartbeat_limit(plan_.heartbeat_limit);
  const bool heeds_sigpipe_ = !is_ignored(SIGPIPE);
  EventLoop loop_;
  const std::string token_ = random_token();
  Orphans orphans_{token_};  ///< Before the ranks, so that it ends after them.
  const Descriptor port_for_pytorch_ = plan_.like_torchrun ? reserve_port() : Descriptor();
  JobOutput output_{plan_, loop_, [this](int fd) { lose_output(fd); }};
  std::vector<Rank> ranks_;    ///< By the ranks that they had in the first job.
  std::vector<int> members_;   ///< Those of them that are in the latest job.
  std::vector<int> numbered_;  ///< Those in the latest job that all joined, as the user knows them.

  std::atomic<bool> all_are_done_ = false;

  /// One for each job. An old one stays open, or a rank that is still in its job would think that
  /// the launcher had died.
  std::vector<std::unique_ptr<Server>> servers_;
  int port_ = 0;  ///< Of the latest server.
  StatusPort status_port_{loop_, "127.0.0.1", token_};
  int rounds_ = 0;          ///< How many jobs have failed.
  int min_world_size_ = 0;  ///< As the ranks say, once all have joined.
  std::optional<Failure> failure_;
  std::optional<int> stop_signal_;
  Seconds running_for_{};
  Seconds stopped_at_{};
  std::optional<Seconds> all_ended_at_;
  bool is_saving_ = false;
  Seconds failed_for_{};
  bool reported_ = false;
};

}  // namespace
}  // namespace lockstep::detail

lockstep::LaunchResult lockstep::launch_job(const LaunchPlan& plan) {
  using namespace detail;
  if (plan.world_size < 1 || plan.world_size > most_local_ranks) {
    bad_input("the world size must be from 1 to {} on one host, not {}", most_local_ranks,
              plan.world_size);
  }
  reserve_standard_streams();
  allow_descriptors_for(plan.world_size);
  std::fflush(nullptr);
  try {
    return Launcher(plan).run();
  } catch (const std::system_error& error) {
    throw_error(ErrorKind::startup, "cannot start {} ranks: {}", plan.world_size,
                message_of(error));
  }
}
