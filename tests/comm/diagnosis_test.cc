// Deadlocks through threads and pending messages: random programs, simulated and on real ranks.
#include "comm/control/diagnosis.h"

#include <deque>
#include <future>
#include <numeric>
#include <random>
#include <thread>

#include "comm/group/ledger.h"
#include "tests/backends/causes.h"
#include "tests/support/races.h"

namespace lockstep::testing {
namespace {

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}
  int below(std::size_t bound) { return static_cast<int>(engine_() % bound); }

  /// Two or more different ranks, in any order.
  Ranks some_of(int ranks) {
    Ranks all(ranks);
    std::iota(all.begin(), all.end(), 0);
    for (int i = 1; i < ranks; ++i) std::swap(all[i], all[below(i + 1)]);
    all.resize(2 + below(ranks - 1));
    return all;
  }

 private:
  std::mt19937 engine_;
};

/// A random program, and how far it has run. It has no processes, and may well deadlock.
class SimulatedJob {
 public:
  explicit SimulatedJob(int seed) : dice_(seed), ranks_(2 + dice_.below(4)) {
    for (int rank = 0; rank < ranks_; ++rank) threads_.emplace_back(1 + dice_.below(3));
    for (int group = 0; group < 4; ++group) groups_.push_back(dice_.some_of(ranks_));
    for (int events = 2 + dice_.below(12); events > 0; --events) add_event();
    for (std::vector<Thread>& threads : threads_) {
      for (Thread& thread : threads) {
        std::vector<Action>& actions = thread.actions;
        if (actions.size() > 1 && dice_.below(3) == 0)
          std::swap(actions[dice_.below(actions.size())], actions.front());
        for (const Action& action : std::vector(actions)) actions.push_back({action.call, true});
        if (dice_.below(6) == 0) thread.slow_at = dice_.below(actions.size() + 1);
      }
    }
    if (dice_.below(4) == 0) slow_sender_ = dice_.below(ranks_);
  }

  void run_to_standstill() {
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (std::vector<Thread>& threads : threads_) {
        for (Thread& thread : threads) has_moved |= advance(thread);
      }
      for (const int call : open_) has_moved |= try_to_end(calls_[call]);
      std::erase_if(open_, [&](int call) { return calls_[call].has_ended; });
    }
  }

  void run_without_slowness() {
    slow_sender_ = -1;
    for (std::vector<Thread>& threads : threads_) {
      for (Thread& thread : threads) thread.slow_at = -1;
    }
    run_to_standstill();
  }

  bool has_ended(std::uint64_t call) const { return calls_[call].has_ended; }

  /// What the ranks would answer. A call's serial is its index here.
  detail::Positions positions() const {
    detail::Positions all(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) {
      all[rank].presence = is_slow(rank)        ? detail::Presence::busy
                           : has_finished(rank) ? detail::Presence::finished
                                                : detail::Presence::waiting;
    }
    for (const auto& [key, count] : reached_) all[key.first].counts.push_back({key.second, count});
    for (const int index : open_) {
      const Call& call = calls_[index];
      if (call.verb == collective && head_of(call.rank, call.group) != index) continue;
      all[call.rank].calls.push_back(describe(index));
      if (!is_under_way(call)) continue;
      all[call.rank].counts.push_back({lane(call, call.rank, call.peer), 1});
    }
    return all;
  }

  /// The oracle: calls that must end but cannot, even if every thread that can go on makes whatever
  /// calls would help. It works forward from the slow threads; find_deadlock works backward.
  std::set<std::uint64_t> hopeless() const {
    std::set<int> may_end;
    const auto may_act = [&](int rank) {
      return is_slow(rank) || std::ranges::any_of(may_end, [&](int call) {
               return calls_[call].rank == rank && is_awaited(call);
             });
    };
    const auto may_serve = [&](const Call& call, int member) {
      if (call.verb != collective) {
        return (call.peer == member || call.peer == any_rank) &&
               (may_act(member) || has_packets_between(call, member));
      }
      const int head = head_of(member, call.group);
      return reached(member, call.group) >= call.number ||
             (head >= 0 ? may_end.contains(head) : may_act(member));
    };
    for (std::size_t round = 0; round < open_.size(); ++round) {
      for (const int index : open_) {
        const Call& call = calls_[index];
        const auto serves = [&](int member) { return may_serve(call, member); };
        if (call.verb == collective ? std::ranges::all_of(groups_[call.group], serves)
                                    : std::ranges::any_of(groups_[call.group], serves)) {
          if (call.verb != collective || call.number > 0) may_end.insert(index);
        }
      }
    }
    std::set<std::uint64_t> found;
    for (const int index : open_) {
      const Call& call = calls_[index];
      const bool must_end =
          call.verb == collective
              ? call.number > 0
              : is_awaited(index) || (call.verb == send && has_finished(call.peer));
      if (must_end && !may_end.contains(index)) found.insert(index);
    }
    return found;
  }

 private:
  enum Verb : std::uint8_t { collective, send, recv };

  struct Call {
    Verb verb;
    int rank;
    int group;  ///< The first two are ordinary, and share a queue.
    int peer = 0;
    int tag = 0;
    std::uint64_t number = 0;  ///< Of a collective that has begun.
    bool was_issued = false;
    bool has_ended = false;
  };

  /// Issues the call, if that has not happened yet.
  struct Action {
    int call;
    bool waits;
  };

  struct Thread {
    std::vector<Action> actions;
    int next = 0;
    int slow_at = -1;
  };

  static std::uint64_t strand_of(int group) { return group < 2 ? 0 : std::uint64_t(group) << 48; }
  static std::uint64_t lane_of(int group) { return std::uint64_t(group + 1) << 56; }
  static std::uint64_t lane(const Call& call, int from, int to) {
    return detail::message_lane({strand_of(call.group)}, from, to);
  }

  void add_event() {
    const auto add = [&](const Call& call) {
      if (dice_.below(30) == 0) return;  // The program forgets it.
      std::vector<Thread>& threads = threads_[call.rank];
      threads[dice_.below(threads.size())].actions.push_back(
          {static_cast<int>(calls_.size()), dice_.below(2) == 0});
      calls_.push_back(call);
    };
    const int group = dice_.below(groups_.size());
    const Ranks& members = groups_[group];
    if (group < 2 || dice_.below(4) == 0) {
      for (const int member : members) add({collective, member, group});
      return;
    }
    const int from = members[dice_.below(members.size())];
    const int to = members[dice_.below(members.size())];
    const int tag = dice_.below(2);
    add({send, from, group, to, tag});
    add({recv, to, group, dice_.below(3) == 0 ? any_rank : from, tag});
  }

  bool advance(Thread& thread) {
    if (thread.next == thread.slow_at || thread.next == std::ssize(thread.actions)) return false;
    const auto [call, waits] = thread.actions[thread.next];
    const bool is_new = !std::exchange(calls_[call].was_issued, true);
    if (is_new) open_.push_back(call);
    if (waits && !calls_[call].has_ended) return is_new;
    ++thread.next;
    return true;
  }

  bool try_to_end(Call& call) {
    if (call.has_ended || call.verb == recv || is_under_way(call)) return false;
    if (call.verb == collective) {
      if (&calls_[head_of(call.rank, call.group)] != &call) return false;
      const bool begins = call.number == 0;
      if (begins) call.number = ++reached_[{call.rank, lane_of(call.group)}];
      call.has_ended = std::ranges::all_of(groups_[call.group], [&](int member) {
        return reached(member, call.group) >= call.number;
      });
      return begins || call.has_ended;
    }
    for (const int index : open_) {
      Call& other = calls_[index];
      if (other.verb == recv && !other.has_ended && other.rank == call.peer &&
          other.group == call.group && other.tag == call.tag &&
          (other.peer == call.rank || other.peer == any_rank))
        return call.has_ended = other.has_ended = true;
    }
    return false;
  }

  std::uint64_t reached(int rank, int group) const {
    const auto count = reached_.find({rank, lane_of(group)});
    return count == reached_.end() ? 0 : count->second;
  }

  /// The first collective in the queue that the rank has for this group, or -1.
  int head_of(int rank, int group) const {
    const auto head = std::ranges::find_if(open_, [&](int index) {
      const Call& call = calls_[index];
      return call.verb == collective && !call.has_ended && call.rank == rank &&
             strand_of(call.group) == strand_of(group);
    });
    return head == open_.end() ? -1 : *head;
  }

  /// A thread that waits for a collective waits for the head of its queue first.
  bool is_awaited(int index) const {
    return std::ranges::any_of(threads_[calls_[index].rank], [&](const Thread& thread) {
      if (thread.next == thread.slow_at || thread.next == std::ssize(thread.actions)) return false;
      const int own = thread.actions[thread.next].call;
      const Call& call = calls_[own];
      return index == (call.verb == collective ? head_of(call.rank, call.group) : own);
    });
  }

  bool is_slow(int rank) const {
    return std::ranges::any_of(threads_[rank],
                               [](const Thread& thread) { return thread.next == thread.slow_at; });
  }

  bool has_finished(int rank) const {
    return !is_slow(rank) && std::ranges::all_of(threads_[rank], [](const Thread& thread) {
      return thread.next == std::ssize(thread.actions);
    });
  }

  bool is_under_way(const Call& call) const {
    return call.verb == send && call.rank == slow_sender_ && call.peer != call.rank;
  }

  bool has_packets_between(const Call& call, int partner) const {
    return !has_finished(partner) && std::ranges::any_of(open_, [&](int index) {
      const Call& other = calls_[index];
      return is_under_way(other) && other.group == call.group &&
             std::minmax(other.rank, other.peer) == std::minmax(call.rank, partner);
    });
  }

  detail::OpenCall describe(int index) const {
    using Kind = detail::OpenCall::Kind;
    const Call& call = calls_[index];
    const bool is_stalled = call.verb == collective || is_awaited(index);
    detail::OpenCall open{
        .strand = strand_of(call.group),
        .condition = is_stalled ? detail::Condition::stalled : detail::Condition::calling,
        .is_awaited = is_awaited(index),
        .text = {.serial = static_cast<std::uint64_t>(index)}};
    if (call.verb == collective) {
      open.meetings = {
          {.lane = lane_of(call.group), .number = call.number, .members = groups_[call.group]}};
      return open;
    }
    open.kind = call.peer == any_rank ? Kind::posted_for_any : Kind::posted;
    for (const int member : groups_[call.group]) {
      if (call.peer == any_rank ? member == call.rank : member != call.peer) continue;
      const int from = call.verb == send ? call.rank : member;
      const int to = call.verb == send ? member : call.rank;
      // No two messages are alike, which is no mismatch unless they have met.
      open.meetings.push_back({.lane = lane(call, from, to),
                               .return_lane = lane(call, to, from),
                               .number = call.verb == send ? open.text.serial + 1 : 0,
                               .signature = open.text.serial,
                               .members = {from, to},
                               .is_message = true});
    }
    return open;
  }

  Dice dice_;
  int ranks_;
  int slow_sender_ = -1;  ///< Its offers are all still on their way.
  std::vector<Ranks> groups_;
  std::vector<std::vector<Thread>> threads_;  ///< By rank.
  std::vector<Call> calls_;
  std::vector<int> open_;                                           ///< In the order issued.
  std::map<std::pair<int, std::uint64_t>, std::uint64_t> reached_;  ///< By rank and lane.
};

TEST(Diagnosis, FindsAFaultExactlyWhenSomeCallCanNeverEnd) {
  int deadlocks = 0;
  int innocent_standstills = 0;
  for (int seed = 0; seed < 4000 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    SimulatedJob job(seed);
    job.run_to_standstill();
    const detail::Positions positions = job.positions();
    const std::set<std::uint64_t> hopeless = job.hopeless();
    const detail::Deadlock deadlock = detail::find_deadlock(positions);
    std::set<std::uint64_t> stuck;
    for (const detail::Wait& wait : deadlock.stuck) stuck.insert(wait.call->text.serial);

    EXPECT_FALSE(detail::find_mismatch(positions));
    if (detail::find_deserter(positions)) {
      EXPECT_FALSE(hopeless.empty());
    } else {
      EXPECT_EQ(stuck, hopeless);
    }
    EXPECT_EQ(deadlock.cycle.empty(), stuck.empty());
    deadlocks += stuck.empty() ? 0 : 1;
    innocent_standstills += hopeless.empty() && !detail::waits_in(positions).empty() ? 1 : 0;

    // This needs no oracle: what was called stuck stays so when the slow threads go on.
    job.run_without_slowness();
    for (const std::uint64_t call : stuck) EXPECT_FALSE(job.has_ended(call));
  }
  EXPECT_GT(deadlocks, 400);
  EXPECT_GT(innocent_standstills, 400);
}

/// One thread's part in a program that all threads of all ranks draw from one seed. They go through
/// its events in one order, so it is correct. `groups` has one for each thread's collectives.
void play_part(int seed, int thread, const std::array<Group, 2>& groups, bool has_delay) {
  const Group& mail = groups.back();
  Dice dice(seed);
  const auto is_mine = [&](int rank) { return dice.below(2) == thread && rank == mail.rank(); };
  const int delayed_event = dice.below(20);
  std::deque<std::pair<std::vector<int>, int>> buffers;  // Each with the value that it must get.
  std::vector<Pending> pending;
  for (int event = 0; event < 40; ++event) {
    const Ranks pair = dice.some_of(mail.size());
    const int length = dice.below(8) == 0 ? 30000 : 1 + dice.below(4);
    const auto buffer = [&](int before, int after) -> std::vector<int>& {
      return buffers.emplace_back(std::vector(length, before), after).first;
    };
    if (is_mine(pair[0]) && event == delayed_event && has_delay) sleep_for(1.3);
    if (dice.below(4) == 0) {
      if (dice.below(2) == thread)
        pending.push_back(groups.at(thread).all_reduce_async(buffer(1, mail.size())));
    } else {
      const Group tagged = mail.with_tag(event);
      const int from = dice.below(2) == 0 ? any_rank : pair[0];
      if (is_mine(pair[0])) pending.push_back(tagged.send_async(buffer(event, event), pair[1]));
      if (is_mine(pair[1])) pending.push_back(tagged.recv_async(buffer(-1, event), from));
    }
    const int choice = dice.below(100);
    if (choice < 60 && !pending.empty())
      pending.at(pending.size() - 1 - choice % 2 % pending.size()).wait();
  }
  for (const Pending& call : pending) call.wait();
  for (const auto& [values, expected] : buffers) EXPECT_EQ(values.back(), expected);
}

/// Each rank of `cycle` ends the program with a receive from the next, and only then sends.
JobOutcome run_threaded_program(int seed, const Ranks& cycle) {
  const auto body = [&](Group& world) {
    const std::array groups{world, world.independent()};
    std::future<void> second = std::async(std::launch::async, [&] {
      play_part(seed, 1, groups, cycle.empty());
      const auto place = std::ranges::find(cycle, world.rank()) - cycle.begin();
      if (place == std::ssize(cycle)) return;
      const Group last = groups.back().with_tag(-1);
      int x = 0;
      last.recv_async(x, cycle[(place + 1) % cycle.size()]).wait();
      last.send(x, cycle[(place + cycle.size() - 1) % cycle.size()]);
    });
    play_part(seed, 0, groups, cycle.empty());
    second.get();
    world.barrier();
  };
  return run_job(4, body, {.job = {.backend = seed % 2 == 0 ? "shm" : "gloo"}});
}

TEST(Diagnosis, ASlowThreadIsNoDeadlock) {
  for (const int seed : {1, 2, 3}) {
    const JobOutcome outcome = run_threaded_program(seed, {});
    EXPECT_EQ(outcome.status, 0) << "seed " << seed;
    EXPECT_EQ(outcome.log, "");
  }
}

TEST(Diagnosis, APlantedCycleIsNamedWithItsRanks) {
  if (under_thread_sanitizer) GTEST_SKIP() << "its thread sleeps, and so seems about to call";
  for (const int seed : {1, 2, 3}) {
    Ranks cycle = Dice(seed).some_of(4);
    const JobOutcome outcome = run_threaded_program(seed, cycle);
    std::ranges::sort(cycle);
    expect_cause(outcome, {ErrorKind::deadlock, cycle, {"tag -1", "receive first"}});
  }
}

TEST(Diagnosis, AThreadThatWaitsForAnotherDoesNotHideADeadlock) {
  if (under_thread_sanitizer) GTEST_SKIP() << "its thread sleeps, and so seems about to call";
  const JobOutcome outcome = run_job(2, [](Group& world) {
    const Group own = world.independent().with_tag(world.rank());
    std::packaged_task<void()> task([&] {
      int x = 0;
      own.send_recv(1, 1 - world.rank(), x, 1 - world.rank());
    });
    std::future<void> result = task.get_future();
    std::jthread thread(std::move(task));
    if (world.rank() == 0) thread.join();
    result.get();
  });
  expect_cause(outcome, {ErrorKind::deadlock, {0, 1}, {"tag 1"}});
}

// Rank 0's receives do not fit each other, and its listener's only partner has finished.
LOCKSTEP_TEST(Diagnosis, ReceivesMayWaitWhileTheirRankWaitsForASlowOne, 3) {
  const Group all = world.independent();
  int one = 1;
  std::vector<float> two(2);
  if (world.rank() == 2) {
    sleep_for(1.3);
    all.send(one, 0);
    all.send(two, 0);
    return;
  }
  const Group pair = world.subgroup({0, 1}).independent();
  if (world.rank() == 1) return;
  int x = 0;
  const std::jthread listener(
      [&] { EXPECT_TRUE(refuses([&] { pair.recv(x, any_rank); }, {"closed"})); });
  const Pending first = all.recv_async(one, 2);
  all.recv(two, 2);
  pair.close();
}

}  // namespace
}  // namespace lockstep::testing
