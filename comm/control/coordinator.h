#pragma once

#include <functional>
#include <set>

#include "comm/control/diagnosis.h"

namespace lockstep::detail {

/// How long a job may wait for a rank to come before a warning says so.
inline constexpr Seconds absence_warning{10};

/// Decides why a job failed. It knows who joined, who left and how, and, when a rank raises an
/// alarm, what every rank waits for. The first cause that it learns of is the job's cause, and
/// every rank is told.
///
/// It has no socket, thread or clock: the Server feeds it events, and it acts through callbacks.
class Coordinator {
 public:
  struct Actions {
    std::function<void(int rank, const Message&)> send;
    std::function<void()> started;
    std::function<void(const Failure&)> failed;
    std::function<void(const std::string&)> warn;
  };

  /// If `supervised`, it runs in the launcher, which will say how each rank's process ended.
  /// `owner` names the process that it runs in. `advice` is added to its complaints about ranks
  /// that do not arrive. After a regrouping, the user knows the ranks by their `former_ranks`
  /// until all have joined, so until then messages use those numbers.
  Coordinator(int world_size, bool supervised, std::string owner, Actions actions,
              std::string advice = "", std::vector<int> former_ranks = {});

  /// Whether `rank` has been in this job and has gone.
  bool is_over_for(int rank) const;

  /// Answers a newcomer of this job with Admitted or a Failure.
  Message admit(const Hello& hello);

  /// Call after an Admitted has been delivered.
  void start_if_complete();

  void receive(int rank, const Message& message);
  void disconnected(int rank);
  void exited(int rank, int wait_status);
  void suspended(int rank, Seconds length);
  void tick(Seconds elapsed);

  /// Does nothing if the job has already failed.
  void fail(Failure failure);

  const std::optional<Failure>& failure() const { return failure_; }
  bool has_started() const { return started_; }
  const Hello& hello_of(int rank) const { return ranks_[rank].hello; }

 private:
  enum class Stage : std::uint8_t { expected, joined, disconnected, finished, never_came };

  struct Rank {
    Stage stage = Stage::expected;
    Hello hello;
    Seconds last_heard{};
    Seconds last_told{};
    bool ready = false;
  };

  /// One round of asking every rank for its position.
  struct Survey {
    Seconds begun{};
    std::set<int> unanswered;
  };

  std::optional<std::string> conflict_with_others(const Hello& hello) const;
  void fail_for(int rank, Failure failure);
  void check_arrivals();
  void check_connections();
  void check_heartbeats();
  void begin_survey();
  void record(int rank, const Position& position);
  void conclude_survey();
  void look_for_deadlock();

  int world_size() const { return static_cast<int>(ranks_.size()); }
  bool all_ready() const;
  std::vector<int> ranks_at(Stage stage) const;
  std::string name_process(int rank) const;
  std::vector<int> known_as(std::vector<int> ranks) const;

  bool supervised_;
  std::string owner_;
  std::string advice_;
  Actions actions_;
  std::vector<int> former_ranks_;
  std::vector<Rank> ranks_;
  Seconds now_{};
  std::optional<Seconds> first_arrival_;
  bool started_ = false;
  Seconds started_at_{};
  bool warned_of_connecting_ = false;
  bool warned_of_absence_ = false;
  std::optional<Failure> failure_;

  Positions positions_;
  std::optional<Survey> survey_;
  std::uint64_t surveys_ = 0;
  bool survey_again_ = false;
  std::optional<Failure> reported_timeout_;
  std::optional<Seconds> mismatch_seen_;

  /// Ranks, each with its count of calls: the same again means that none of them has moved.
  using Standstill = std::vector<std::pair<int, std::uint64_t>>;
  Standstill standstill_of(const std::vector<int>& ranks) const;
  Standstill suspected_cycle_;
  DelayWatch delays_;
};

}  // namespace lockstep::detail
