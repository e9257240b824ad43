#include "comm/control/coordinator.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include <fmt/format.h>

#include "base/os/signals.h"
#include "base/text.h"

namespace lockstep::detail {
namespace {

// A live rank answers at once, from a thread of its own. This only bounds the wait for a frozen
// one.
constexpr Seconds survey_patience{1.5};

// Two members can see that their calls differ before a third has come. Its call may decide who is
// in the minority, so it gets this long.
constexpr Seconds latecomer_patience{1};

// A process's connection closes a moment before its launcher learns how it ended.
constexpr Seconds exit_status_patience{2};

std::string name_origin(const Hello& hello) {
  return fmt::format("pid {} on {}", hello.pid, hello.host);
}

}  // namespace

Coordinator::Coordinator(int world_size, bool supervised, std::string owner, Actions actions,
                         std::string advice, std::vector<int> former_ranks)
    : supervised_(supervised),
      owner_(std::move(owner)),
      advice_(std::move(advice)),
      actions_(std::move(actions)),
      former_ranks_(std::move(former_ranks)),
      ranks_(world_size),
      positions_(world_size) {}

bool Coordinator::is_over_for(int rank) const {
  return started_ && rank >= 0 && rank < world_size() && ranks_[rank].stage != Stage::joined;
}

Message Coordinator::admit(const Hello& hello) {
  const bool in_range = hello.rank >= 0 && hello.rank < world_size();
  if (started_) {
    // A stray process must not bring down a job that is under way.
    return Failure{
        ErrorKind::startup,
        fmt::format("{} cannot join as rank {}: the job at that address has already started{}. {}",
                    name_origin(hello), hello.rank,
                    in_range ? " with " + name_process(hello.rank) : "",
                    supervised_ ? "Each launch of a rank may run one Lockstep program."
                                : "If this is another job, give it another MASTER_PORT."),
        {hello.rank}};
  }
  if (const auto conflict = conflict_with_others(hello)) {
    fail({ErrorKind::startup, *conflict, {hello.rank}});
  }
  if (!failure_) {
    ranks_[hello.rank] = {Stage::joined, hello, now_, now_};
    if (!first_arrival_) first_arrival_ = now_;
    check_arrivals();
  }
  if (failure_) return *failure_;
  return Admitted{};
}

std::optional<std::string> Coordinator::conflict_with_others(const Hello& hello) const {
  const std::string newcomer = fmt::format("rank {} ({})", hello.rank, name_origin(hello));
  const std::vector<int> joined = ranks_at(Stage::joined);
  if (hello.world_size != world_size() || hello.rank < 0 || hello.rank >= world_size()) {
    return fmt::format("ranks disagree on the world size: {} says {}, but {} says {}", newcomer,
                       hello.world_size, owner_, world_size());
  }
  if (ranks_[hello.rank].stage == Stage::joined) {
    return fmt::format(
        "two processes claim rank {}: {}, and {}. Give each process a rank of its own, and each "
        "job a MASTER_PORT of its own.",
        hello.rank, name_origin(ranks_[hello.rank].hello), name_origin(hello));
  }
  // A rank with no backend has come only to report bad input, so its settings do not count.
  const auto peer =
      std::ranges::find_if(joined, [&](int rank) { return !ranks_[rank].hello.backend.empty(); });
  if (hello.backend.empty() || peer == joined.end()) return std::nullopt;
  const Hello& first = ranks_[*peer].hello;
  if (hello.backend != first.backend) {
    return fmt::format("ranks disagree on the backend: {} says {}, but {} says {}", newcomer,
                       hello.backend, name_process(first.rank), first.backend);
  }
  if (hello.check_signatures != first.check_signatures) {
    return fmt::format(
        "ranks disagree on LOCKSTEP_CHECK_SIGNATURES: {} says {:d}, but {} says {:d}", newcomer,
        hello.check_signatures, name_process(first.rank), first.check_signatures);
  }
  if (hello.min_world_size != first.min_world_size) {
    return fmt::format("ranks disagree on --min-world-size: {} says {}, but {} says {}", newcomer,
                       hello.min_world_size, name_process(first.rank), first.min_world_size);
  }
  return std::nullopt;
}

void Coordinator::start_if_complete() {
  if (failure_ || std::ssize(ranks_at(Stage::joined)) < world_size()) return;
  started_ = true;
  started_at_ = now_;
  actions_.started();
}

void Coordinator::receive(int rank, const Message& message) {
  ranks_[rank].last_heard = now_;
  if (const auto* failure = std::get_if<Failure>(&message)) {
    fail_for(rank, *failure);
  } else if (std::holds_alternative<Ready>(message)) {
    ranks_[rank].ready = true;
    if (!all_ready() || failure_) return;
    for (const int member : ranks_at(Stage::joined)) actions_.send(member, Ready{});
  } else if (std::holds_alternative<Alarm>(message)) {
    begin_survey();
  } else if (const auto* answer = std::get_if<Answer>(&message)) {
    if (answer->survey == surveys_ && survey_) record(rank, answer->position);
  } else if (const auto* leave = std::get_if<Leave>(&message)) {
    ranks_[rank].stage = Stage::finished;
    record(rank, leave->position);
    actions_.send(rank, Goodbye{});
  }
}

void Coordinator::fail_for(int rank, Failure failure) {
  // A rank whose GPU is stuck cannot see whom it waits for, but a survey may.
  if (failure.kind == ErrorKind::timeout) {
    if (!reported_timeout_) reported_timeout_ = std::move(failure);
    begin_survey();
    return;
  }
  // Bad input is usually every rank's, so it names no rank unless hosts may see different files.
  const bool many_hosts = std::ranges::any_of(
      ranks_, [&](const Rank& other) { return other.hello.host != ranks_[rank].hello.host; });
  if (failure.kind == ErrorKind::input && many_hosts) {
    failure.message += fmt::format(" (rank {} on {})", rank, ranks_[rank].hello.host);
  }
  fail(std::move(failure));
}

void Coordinator::disconnected(int rank) {
  if (ranks_[rank].stage != Stage::joined) return;
  ranks_[rank].stage = Stage::disconnected;
  ranks_[rank].last_heard = now_;
  check_heartbeats();
}

void Coordinator::exited(int rank, int wait_status) {
  Stage& stage = ranks_[rank].stage;
  const std::string process = name_process(rank);
  if (WIFSIGNALED(wait_status)) {
    const int signal = WTERMSIG(wait_status);
    fail({ErrorKind::killed,
          fmt::format(
              "{} was killed by {}{}", process, name_signal(signal),
              signal == SIGKILL ? ". If nobody sent that, it may have run out of memory." : ""),
          {rank},
          false,
          is_stop_signal(signal) ? signal : 0});
  } else if (const int status = WEXITSTATUS(wait_status); status != 0) {
    fail({status == 2 ? ErrorKind::input : ErrorKind::exited,
          fmt::format("{} exited with status {}", process, status),
          {rank}});
  } else if (stage == Stage::expected) {
    stage = Stage::never_came;
    check_arrivals();
  } else if (stage != Stage::finished) {
    fail({ErrorKind::exited, fmt::format("{} exited in mid-job, with status 0", process), {rank}});
  }
}

// Once a rank has joined, its heartbeats tell.
void Coordinator::suspended(int rank, Seconds length) {
  if (ranks_[rank].stage != Stage::expected) return;
  fail(
      {ErrorKind::unresponsive,
       fmt::format("rank {} is unresponsive: it has not joined the job, and has been suspended for "
                   "{}. If that is meant, set LOCKSTEP_HEARTBEAT_LIMIT=0.",
                   known_as({rank})[0], name_duration(length)),
       {rank}});
}

void Coordinator::tick(Seconds elapsed) {
  now_ += elapsed;
  check_arrivals();
  check_connections();
  check_heartbeats();
  if (survey_ && now_ - survey_->begun >= survey_patience) conclude_survey();
}

void Coordinator::fail(Failure failure) {
  if (failure_) return;
  failure.printed = true;
  failure_ = std::move(failure);
  // Printed before it is sent: another launcher may kill us as soon as any rank exits.
  actions_.failed(*failure_);
  for (const int rank : ranks_at(Stage::joined)) actions_.send(rank, *failure_);
}

void Coordinator::check_arrivals() {
  const std::vector<int> joined = ranks_at(Stage::joined);
  if (started_ || failure_ || !first_arrival_ || joined.empty()) return;
  if (const std::vector<int> gone = ranks_at(Stage::never_came); !gone.empty()) {
    fail({ErrorKind::startup,
          fmt::format("{} exited without joining the job, while {} {} for all to join",
                      name_ranks(known_as(gone)), name_ranks(known_as(joined)),
                      verb_for(joined, "waits", "wait")),
          gone});
    return;
  }
  const std::vector<int> missing = ranks_at(Stage::expected);
  if (missing.empty()) return;
  const Seconds waited = now_ - *first_arrival_;
  const Seconds limit(ranks_[joined.front()].hello.start_timeout);
  if (waited >= limit) {
    std::string message =
        fmt::format("{} of {} did not join within {}. These did:\n\n",
                    name_ranks(known_as(missing)), world_size(), name_duration(limit));
    for (const int rank : joined) message += fmt::format("  {}\n", name_process(rank));
    message +=
        "\nCheck that the rest were started, with the same address, port and secret. If "
        "they are only slow, raise LOCKSTEP_START_TIMEOUT.";
    fail({ErrorKind::startup, message + advice_, missing});
  } else if (waited >= absence_warning && !std::exchange(warned_of_absence_, true)) {
    actions_.warn(fmt::format("still waiting for {} of {} to join{}", name_ranks(known_as(missing)),
                              world_size(), advice_.empty() ? "" : "." + advice_));
  }
}

void Coordinator::check_connections() {
  if (!started_ || all_ready() || failure_) return;
  std::vector<int> stuck = ranks_at(Stage::joined);
  std::erase_if(stuck, [&](int rank) { return ranks_[rank].ready; });
  const Seconds limit(ranks_.front().hello.start_timeout);
  const std::string_view advice =
      "Ranks must be able to reach each other on any TCP port, not only on MASTER_PORT; check for "
      "a firewall.";
  if (now_ - started_at_ >= limit) {
    fail({ErrorKind::startup,
          fmt::format("all ranks joined, but {} could not connect to the others within {}. {}",
                      name_ranks(stuck), name_duration(limit), advice),
          stuck});
  } else if (now_ - started_at_ >= absence_warning && !std::exchange(warned_of_connecting_, true)) {
    actions_.warn(fmt::format("still waiting for {} to connect to the others. {}",
                              name_ranks(stuck), advice));
  }
}

void Coordinator::check_heartbeats() {
  for (const int rank : ranks_at(Stage::disconnected)) {
    if (supervised_ && now_ - ranks_[rank].last_heard < exit_status_patience) continue;
    fail({ErrorKind::vanished, explain_vanishing(name_process(rank)), {rank}});
  }

  std::vector<int> quiet;
  std::optional<int> overdue;
  for (const int index : ranks_at(Stage::joined)) {
    Rank& rank = ranks_[index];
    const Seconds limit(rank.hello.heartbeat_limit);
    if (now_ - rank.last_told >= heartbeat_interval(limit)) {
      rank.last_told = now_;
      actions_.send(index, Heartbeat{});
    }
    if (limit == Seconds::zero()) continue;
    // The ranks of one lost host fall silent together, but reach the limit a beat apart.
    if (now_ - rank.last_heard >= limit - 2 * heartbeat_interval(limit)) quiet.push_back(index);
    if (now_ - rank.last_heard >= limit) overdue = index;
  }
  if (!overdue || failure_) return;
  std::string processes;
  for (const int rank : quiet) processes += (processes.empty() ? "" : " and ") + name_process(rank);
  fail({ErrorKind::unresponsive,
        explain_silence(processes, verb_for(quiet, "is", "are"),
                        Seconds(ranks_[*overdue].hello.heartbeat_limit)),
        quiet});
}

void Coordinator::begin_survey() {
  if (failure_) return;
  if (survey_) {
    survey_again_ = true;  // This alarm may be about something that the answers so far predate.
    return;
  }
  survey_again_ = false;
  const std::vector<int> joined = ranks_at(Stage::joined);
  survey_ = Survey{now_, {joined.begin(), joined.end()}};
  ++surveys_;
  for (int rank = 0; rank < world_size(); ++rank) {
    if (ranks_[rank].stage != Stage::finished) positions_[rank] = {};
  }
  for (const int rank : joined) actions_.send(rank, Probe{surveys_});
}

void Coordinator::record(int rank, const Position& position) {
  const auto is_rank = [&](int member) { return member >= 0 && member < world_size(); };
  const auto is_sound = [&](const Meeting& meeting) {
    return !meeting.members.empty() && std::ranges::all_of(meeting.members, is_rank);
  };
  if (std::ranges::all_of(position.meetings, is_sound)) positions_[rank] = position;
  if (!survey_) return;
  survey_->unanswered.erase(rank);
  if (survey_->unanswered.empty()) conclude_survey();
}

void Coordinator::conclude_survey() {
  const bool all_answered = survey_ && survey_->unanswered.empty();
  survey_.reset();
  if (auto mismatch = find_mismatch(positions_)) {
    if (!mismatch_seen_) mismatch_seen_ = now_;
    // The ranks repeat their alarms, so another survey will come. A frozen rank would make it slow.
    if (mismatch->lacks_a_member && all_answered && now_ - *mismatch_seen_ < latecomer_patience)
      return;
    fail(std::move(mismatch->failure));
  }
  if (auto failure = find_deserter(positions_)) fail(std::move(*failure));
  if (reported_timeout_) fail(blame_silent_ranks(*reported_timeout_, positions_));
  look_for_deadlock();
  if (auto failure = find_timeout(positions_); failure && suspected_cycle_.empty()) {
    fail(std::move(*failure));
  }
  if (const auto warning = delays_.review(positions_, now_); warning && !failure_)
    actions_.warn(*warning);
  if (survey_again_) begin_survey();
}

// Answers are not simultaneous, so a cycle counts only when a second look finds it unchanged.
void Coordinator::look_for_deadlock() {
  const std::vector<int> cycle = find_cycle(positions_);
  const Standstill before = std::exchange(suspected_cycle_, standstill_of(cycle));
  if (cycle.empty()) return;
  if (before == suspected_cycle_) fail(explain_deadlock(positions_, cycle));
  survey_again_ = true;
}

Coordinator::Standstill Coordinator::standstill_of(const std::vector<int>& ranks) const {
  Standstill standstill;
  for (const int rank : ranks) standstill.emplace_back(rank, positions_[rank].calls);
  return standstill;
}

bool Coordinator::all_ready() const { return std::ranges::all_of(ranks_, &Rank::ready); }

std::vector<int> Coordinator::ranks_at(Stage stage) const {
  std::vector<int> found;
  for (int rank = 0; rank < world_size(); ++rank) {
    if (ranks_[rank].stage == stage) found.push_back(rank);
  }
  return found;
}

std::string Coordinator::name_process(int rank) const {
  const Hello& hello = ranks_[rank].hello;
  const std::string name = name_ranks(known_as({rank}));
  return hello.pid == 0 ? name : fmt::format("{} ({})", name, name_origin(hello));
}

std::vector<int> Coordinator::known_as(std::vector<int> ranks) const {
  if (started_ || former_ranks_.empty()) return ranks;
  for (int& rank : ranks) rank = former_ranks_.at(rank);
  return ranks;
}

}  // namespace lockstep::detail
