#include <algorithm>
#include <bit>

#include "labs/01_tree_broadcast/lab.h"
#include "labs/grading/grading.h"

namespace lab::grading::broadcast {

constexpr int length = 6;

/// They show which rank they came from.
Floats first_values(int rank) {
  Floats x(length);
  for (int i = 0; i < length; ++i) x[i] = static_cast<float>((100 * (rank + 1)) + i);
  return x;
}

Results run_answer(const Rank& rank, const Case& given) {
  Floats x = first_values(rank.world.rank());
  tree_broadcast(rank.world, x, given["root"]);
  return {{"x", x}};
}

void values_arrive(const Case& given, const Outcomes& ranks) {
  const int root = given["root"];
  const Floats wanted = first_values(root);
  if (ranks[root]["x"] != wanted)
    wrong("the root's own values were overwritten. The root must only send.");
  for (int rank = 0; rank < given.ranks; ++rank) {
    const Floats& x = ranks[rank]["x"];
    if (x == first_values(rank) && rank != root)
      wrong("rank {} still has its own values. Nobody sent it the root's.", rank);
    for (int other = 0; other < given.ranks; ++other) {
      if (other != root && x == first_values(other))
        wrong(
            "rank {0} got the old values of rank {1}. Rank {1} passed x on before it had received "
            "the root's.",
            rank, other);
    }
    const auto run = first_run(length, [&](std::int64_t i) { return x[i] != wanted[i]; });
    if (run.size() > 0)
      wrong("rank {} did not get {} of x.", rank, name_run("element", run, length));
  }
}

void each_receives_once(const Case& given, const Outcomes& ranks) {
  for (int rank = 0; rank < given.ranks; ++rank) {
    const auto received = std::ranges::count(ranks[rank].calls, "recv", &lockstep::Call::kind);
    const int needed = rank == given["root"] ? 0 : 1;
    if (received != needed)
      wrong("rank {} received {}, but needs {}.", rank, counted(received, "message"), needed);
  }
}

/// Replays the calls. In one round, each rank whose partner is ready completes one message.
std::vector<std::string> rounds_of(const Outcomes& ranks) {
  std::vector<std::vector<lockstep::Call>> left;
  for (const Outcome& rank : ranks) {
    left.emplace_back(rank.calls.rbegin(), rank.calls.rend());
    std::erase_if(left.back(), [](const lockstep::Call& call) { return call.kind == "subgroup"; });
  }
  for (std::vector<std::string> rounds;;) {
    std::vector<std::pair<int, int>> messages;
    for (int from = 0; from < std::ssize(left); ++from) {
      const int to = left[from].empty() ? -1 : left[from].back().to;
      if (to >= 0 && !left[to].empty() && left[to].back().from == from)
        messages.emplace_back(from, to);
    }
    if (messages.empty()) return rounds;
    rounds.push_back(fmt::format("  round {}:", rounds.size() + 1));
    for (const auto& [from, to] : messages) {
      rounds.back() += fmt::format("  {} -> {}", from, to);
      left[from].pop_back();
      left[to].pop_back();
    }
  }
}

void takes_few_rounds(const Case& given, const Outcomes& ranks) {
  const std::vector<std::string> rounds = rounds_of(ranks);
  const std::int64_t enough = std::bit_width(static_cast<unsigned>(given.ranks - 1));
  if (std::ssize(rounds) > enough) {
    wrong(
        "your messages take {} rounds, but {} are enough. In every round, each rank that has the "
        "values can send them on.\n{}",
        rounds.size(), enough, fmt::join(rounds, "\n"));
  }
}

std::vector<Case> cases(const std::vector<std::pair<int, int>>& sizes_and_roots) {
  std::vector<Case> all;
  all.reserve(sizes_and_roots.size());
  for (const auto& [ranks, root] : sizes_and_roots) all.push_back({ranks, {{"root", root}}});
  return all;
}

const auto from_zero = cases({{1, 0}, {2, 0}, {4, 0}, {5, 0}, {8, 0}});
const auto from_others = cases({{2, 1}, {3, 2}, {4, 1}, {7, 3}});
const auto larger = cases({{4, 0}, {5, 0}, {8, 0}, {4, 1}, {7, 3}});

const bool added = add(
    {.name = "01_tree_broadcast",
     .allowed_calls = {"send", "recv"},
     .advice = "The root only sends, and every other rank receives once before it sends. Skip a "
               "send whose receiver would come after the last rank, since % would lead it back "
               "to a rank that has the values. Also check how you count from the root: in C++, "
               "-1 % 4 is -1.",
     .run_answer = run_answer,
     .checks = {{"the values get from rank 0 to every rank", from_zero, values_arrive},
                {"any rank can be the root", from_others, values_arrive},
                {"each rank receives once", larger, each_receives_once},
                {"it takes as few rounds as possible", larger, takes_few_rounds}}});

}  // namespace lab::grading::broadcast
