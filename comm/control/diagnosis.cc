#include "comm/control/diagnosis.h"

#include <algorithm>
#include <numeric>

#include <fmt/ranges.h>

#include "base/text.h"

namespace lockstep::detail {
namespace {

std::vector<int> everyone(const Positions& positions) {
  std::vector<int> ranks(positions.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// The members that have not reached `meeting`.
std::vector<int> absent_from(const Positions& positions, const Meeting& meeting) {
  std::vector<int> absent = meeting.members;
  std::erase_if(absent, [&](int member) {
    const std::vector<LaneCount>& counts = positions[member].counts;
    const auto count = std::ranges::find(counts, meeting.lane, &LaneCount::lane);
    return count != counts.end() && count->reached >= meeting.number;
  });
  return absent;
}

/// The position's own record of `meeting`, if it is there now.
const Meeting* attendance(const Position& position, const Meeting& meeting) {
  for (const Meeting& own : position.meetings) {
    if (own.lane == meeting.lane && own.number == meeting.number) return &own;
  }
  return nullptr;
}

/// The edges of the wait-for graph that leave `rank`.
std::vector<int> awaited_by(const Positions& positions, int rank) {
  std::vector<int> awaited;
  for (const Meeting& meeting : positions[rank].meetings) {
    for (const int member : absent_from(positions, meeting)) awaited.push_back(member);
  }
  return awaited;
}

std::string activity(const Position& position) {
  if (position.condition == Condition::silent) return "did not answer";
  if (position.in_call()) return position.call.full;
  const std::string state = position.condition == Condition::finished ? "finished" : "running";
  return position.calls == 0 ? state + ", having made no call"
                             : state + ", after " + position.call.full;
}

/// A row for each of `ranks`, with like rows merged.
std::string table(const Positions& positions, std::vector<int> ranks) {
  struct Row {
    std::vector<int> ranks;
    std::string activity;
    std::string place;
  };
  std::ranges::sort(ranks);
  std::vector<Row> rows;
  for (const int rank : ranks) {
    const Row own{{}, activity(positions[rank]), positions[rank].call.place};
    auto like = std::ranges::find_if(rows, [&](const Row& row) {
      return row.activity == own.activity && row.place == own.place;
    });
    if (like == rows.end()) like = rows.insert(like, own);
    like->ranks.push_back(rank);
  }
  std::size_t ranks_width = 0;
  std::size_t activity_width = 0;
  for (const Row& row : rows) {
    ranks_width = std::max(ranks_width, name_ranks(row.ranks).size());
    activity_width = std::max(activity_width, row.activity.size());
  }
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format("  {:{}}   {:{}}", name_ranks(row.ranks), ranks_width, row.activity,
                        row.place.empty() ? 0 : activity_width);
    text += row.place.empty() ? "\n" : "   " + row.place + "\n";
  }
  return text;
}

Failure report(ErrorKind kind, std::vector<int> at_fault, const std::string& headline,
               const std::string& rows, std::string_view advice) {
  std::ranges::sort(at_fault);
  return {kind, fmt::format("{}\n\n{}\n{}", headline, rows, advice), std::move(at_fault)};
}

std::string name_meeting(const Meeting& meeting, std::size_t world_size) {
  if (meeting.is_message) {
    return fmt::format("message {} from rank {} to rank {}", meeting.number,
                       meeting.members.front(), meeting.members.back());
  }
  const bool world =
      meeting.members.size() == world_size && std::ranges::is_sorted(meeting.members);
  // A subgroup's first meeting is its forming, which nobody counts as a collective.
  return world ? fmt::format("collective {} of the world", meeting.number)
               : fmt::format("collective {} of group {}", meeting.number - 1,
                             name_group(meeting.members));
}

/// What differs between two calls, and advice on that.
std::pair<std::string_view, std::string_view> difference_between(const Position& a,
                                                                 const Position& b,
                                                                 const Meeting& meeting) {
  const Meeting& of_a = *attendance(a, meeting);
  const Meeting& of_b = *attendance(b, meeting);
  if (!meeting.is_message && a.call.name != b.call.name) {
    return {"operation",
            "Every member must make the same collectives in the same order. Look for one that only "
            "some ranks reach, such as under an `if` on the rank or in a loop of uneven length."};
  }
  if (of_a.dtype != of_b.dtype) return {"dtype", "Pass buffers of one dtype on every rank."};
  if (of_a.shape != of_b.shape) {
    return {"shape", meeting.is_message
                         ? "Receive into a buffer of the shape that is sent. If the receiver "
                           "cannot know it, send the shape first."
                         : "Pass buffers of one shape on every rank. For parts of unequal length "
                           "there are gatherv, all_gatherv and the other forms that end in v."};
  }
  if (a.call.root != b.call.root) return {"root", "Pass the same root on every rank."};
  if (a.call.reduction != b.call.reduction)
    return {"reduction", "Pass the same ReduceOp on every rank."};
  return {"tag, process group or gradient sync",
          "Calls are matched in the order issued, so issue these in one order on every rank."};
}

Failure report_mismatch(const Positions& positions, const Meeting& meeting,
                        std::vector<int> at_fault, std::string_view what, std::string_view advice) {
  return report(ErrorKind::mismatch, std::move(at_fault),
                fmt::format("mismatch: ranks differ in the {} of {}", what,
                            name_meeting(meeting, positions.size())),
                table(positions, meeting.members), advice);
}

/// Among members that make the same call with parts of unequal length.
std::optional<Failure> unbalanced_pair(const Positions& positions, int sender,
                                       const Meeting& meeting) {
  const auto place = static_cast<std::size_t>(std::ranges::find(meeting.members, sender) -
                                              meeting.members.begin());
  for (std::size_t i = 0; i < std::min(meeting.sends.size(), meeting.members.size()); ++i) {
    const int receiver = meeting.members[i];
    const Meeting* theirs = attendance(positions[receiver], meeting);
    if (theirs == nullptr || place >= theirs->expects.size() ||
        theirs->expects[place] == meeting.sends[i])
      continue;
    return report_mismatch(
        positions, meeting, {sender, receiver}, "lengths",
        fmt::format("Here rank {} sends {} elements to rank {}, which expects {}. If a "
                    "receiver cannot know the lengths, all_gather them first.",
                    sender, meeting.sends[i], receiver, theirs->expects[place]));
  }
  return std::nullopt;
}

std::optional<Failure> mismatch_at(const Positions& positions, int witness,
                                   const Meeting& meeting) {
  std::map<std::uint64_t, std::vector<int>> camps;
  std::size_t present = 0;
  for (const int member : meeting.members) {
    if (const Meeting* own = attendance(positions[member], meeting)) {
      camps[own->signature].push_back(member);
      ++present;
    }
  }
  if (camps.size() < 2) return unbalanced_pair(positions, witness, meeting);

  // The minority is at fault. With no majority, all are.
  std::vector<int> at_fault;
  for (const auto& [signature, camp] : camps) {
    if (2 * camp.size() <= present) std::ranges::copy(camp, std::back_inserter(at_fault));
  }
  camps.erase(meeting.signature);
  const Position& other = positions[camps.begin()->second.front()];
  const auto [what, advice] = difference_between(positions[witness], other, meeting);
  return report_mismatch(positions, meeting, at_fault, what, advice);
}

std::string_view deadlock_advice(const Positions& positions, const std::vector<int>& cycle) {
  const auto calls = [&](std::string_view name) {
    return std::ranges::count(cycle, name, [&](int rank) { return positions[rank].call.name; });
  };
  if (calls("send") == std::ssize(cycle)) {
    return "A send waits for its receive, so ranks cannot all send first. Use send_recv, or let "
           "one of them receive first.";
  }
  if (calls("recv") == std::ssize(cycle)) {
    return "These ranks all receive first, so nobody sends. Use send_recv, or let one of them send "
           "first.";
  }
  if (calls("subgroup") > 0) {
    return "A group forms when all of its members ask for the same list in the same order. Groups "
           "that share members must be asked for in one order by all of them.";
  }
  return "A rank's calls run in the order issued, across all its groups. Issue the calls that "
         "these ranks share in one order on all of them.";
}

bool extend_to_cycle(const Positions& positions, std::vector<int>& path, std::vector<bool>& seen) {
  const int rank = path.back();
  if (seen[rank] || !positions[rank].blocked()) return false;
  seen[rank] = true;
  for (const int next : awaited_by(positions, rank)) {
    if (const auto again = std::ranges::find(path, next); again != path.end()) {
      path.erase(path.begin(), again);
      return true;
    }
    path.push_back(next);
    if (extend_to_cycle(positions, path, seen)) return true;
    path.pop_back();
  }
  return false;
}

}  // namespace

std::vector<int> ranks_in(const Positions& positions, Condition condition) {
  std::vector<int> ranks = everyone(positions);
  std::erase_if(ranks, [&](int rank) { return positions[rank].condition != condition; });
  return ranks;
}

std::vector<int> holding_up(const Positions& positions, std::vector<int> waiters) {
  std::set<int> seen(waiters.begin(), waiters.end());
  std::set<int> ends;
  while (!waiters.empty()) {
    const int waiter = waiters.back();
    waiters.pop_back();
    for (const int rank : awaited_by(positions, waiter)) {
      if (awaited_by(positions, rank).empty()) ends.insert(rank);
      if (seen.insert(rank).second) waiters.push_back(rank);
    }
  }
  return {ends.begin(), ends.end()};
}

std::optional<Mismatch> find_mismatch(const Positions& positions) {
  const auto may_come = [&](int rank) { return positions[rank].condition != Condition::finished; };
  for (const int rank : everyone(positions)) {
    for (const Meeting& meeting : positions[rank].meetings) {
      if (auto failure = mismatch_at(positions, rank, meeting))
        return Mismatch{std::move(*failure),
                        std::ranges::any_of(absent_from(positions, meeting), may_come)};
    }
  }
  return std::nullopt;
}

std::optional<Failure> find_deserter(const Positions& positions) {
  for (const int waiter : everyone(positions)) {
    for (const Meeting& meeting : positions[waiter].meetings) {
      std::vector<int> gone = absent_from(positions, meeting);
      std::erase_if(gone,
                    [&](int rank) { return positions[rank].condition != Condition::finished; });
      if (gone.empty()) continue;
      const std::string_view counterpart = meeting.members.front() == waiter ? "recv" : "send";
      return report(
          ErrorKind::finished, gone,
          fmt::format("{} finished without calling {}, for which rank {} waits", name_ranks(gone),
                      meeting.is_message ? counterpart : positions[waiter].call.name, waiter),
          table(positions, everyone(positions)),
          "A rank must make every call that others count on before it finishes. Look for an early "
          "return, a skipped call, or a loop that is shorter on some ranks.");
    }
  }
  return std::nullopt;
}

std::vector<int> find_cycle(const Positions& positions) {
  std::vector<bool> seen(positions.size());
  for (const int rank : everyone(positions)) {
    std::vector<int> path{rank};
    if (extend_to_cycle(positions, path, seen)) return path;
  }
  return {};
}

Failure explain_deadlock(const Positions& positions, const std::vector<int>& cycle) {
  return report(
      ErrorKind::deadlock, cycle,
      fmt::format("deadlock: rank {} waits for rank {}, which waits for rank {}", cycle.front(),
                  fmt::join(cycle.begin() + 1, cycle.end(), ", which waits for rank "),
                  cycle.front()),
      table(positions, everyone(positions)), deadlock_advice(positions, cycle));
}

std::optional<Failure> find_timeout(const Positions& positions) {
  const std::vector<int> waiters = ranks_in(positions, Condition::overdue);
  if (waiters.empty()) return std::nullopt;
  const Position& waiter = positions[waiters.front()];
  const std::vector<int> late = holding_up(positions, waiters);
  return report(ErrorKind::timeout, late,
                fmt::format("timeout: rank {} has been in {} for {:.1f} s, {}", waiters.front(),
                            waiter.call.name, waiter.waited,
                            late.empty() ? "although every member has arrived"
                                         : "waiting for " + name_ranks(late)),
                table(positions, everyone(positions)),
                "If that is only slow, raise --timeout, or the timeout in the program. If it is "
                "stuck, a debugger will show where.");
}

Failure blame_silent_ranks(Failure failure, const Positions& positions) {
  const std::vector<int> silent = ranks_in(positions, Condition::silent);
  if (silent.empty()) return failure;
  failure.message +=
      fmt::format("\nBut {} did not answer, and may be frozen or cut off.", name_ranks(silent));
  failure.ranks = silent;
  return failure;
}

std::string explain_vanishing(std::string_view process) {
  return fmt::format(
      "{} vanished: it crashed, was killed or exited in mid-job. Its launcher's log or its host's "
      "may say which.",
      process);
}

std::string explain_silence(std::string_view processes, std::string_view verb, Seconds limit) {
  return fmt::format(
      "{} {} unresponsive: no heartbeat for {}. The process is frozen, or its host is down or cut "
      "off. To stop a rank in a debugger, set LOCKSTEP_HEARTBEAT_LIMIT=0.",
      processes, verb, name_duration(limit));
}

}  // namespace lockstep::detail
