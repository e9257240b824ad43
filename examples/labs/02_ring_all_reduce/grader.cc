#include <algorithm>
#include <cmath>

#include "labs/02_ring_all_reduce/lab.h"
#include "labs/grading/grading.h"

namespace lab::grading::ring {

// Element i starts as (1000 + i) * 8^rank. Sums of those are exact, and a result divided by
// 1000 + i has a digit in base 8 for each rank, which says how often that rank was added.
constexpr int base = 8;
float factor_of(std::int64_t element) { return static_cast<float>(1000 + element); }

Results run_answer(const Rank& rank, const Case& given) {
  Floats x(given["length"]);
  for (std::int64_t i = 0; i < std::ssize(x); ++i)
    x[i] = factor_of(i) * static_cast<float>(std::pow(base, rank.world.rank()));
  ring_all_reduce(rank.world, x);
  return {{"x", x}};
}

/// How often each rank's element went into this one. It is empty if other values did too.
std::vector<int> additions_in(const Floats& x, std::int64_t element, int ranks) {
  if (!(x[element] >= 0 && x[element] < 1e9F) || std::fmod(x[element], factor_of(element)) != 0)
    return {};
  auto digits = static_cast<int>(x[element] / factor_of(element));
  std::vector<int> counts;
  for (int rank = 0; rank < ranks; ++rank, digits /= base) counts.push_back(digits % base);
  return digits == 0 ? counts : std::vector<int>();
}

std::vector<int> ranks_where(int ranks, const std::function<bool(int)>& test) {
  std::vector<int> found;
  for (int rank = 0; rank < ranks; ++rank) {
    if (test(rank)) found.push_back(rank);
  }
  return found;
}

/// For a run of elements that are all wrong in the same way on `rank`.
[[noreturn]] void explain(const Outcomes& ranks, int rank, const lockstep::Range& run) {
  const int n = static_cast<int>(ranks.size());
  const auto counts_on = [&](int other) { return additions_in(ranks[other]["x"], run.begin, n); };
  const std::string elements = name_run("element", run, std::ssize(ranks[rank]["x"]));
  const std::vector<int> counts = counts_on(rank);
  if (counts.empty())
    wrong(
        "on rank {}, values from other places in x got into {}. The chunk that a rank receives "
        "into must be the chunk that its neighbour sends.",
        rank, elements);

  const auto repeated = ranks_where(n, [&](int other) { return counts[other] > 1; });
  if (!repeated.empty())
    wrong(
        "on rank {}, the values of {} were added more than once to {}. In the second lap, a chunk "
        "that arrives is already the whole sum.",
        rank, name_ranks(repeated), elements);

  const auto finished =
      ranks_where(n, [&](int other) { return counts_on(other) == std::vector(n, 1); });
  if (!finished.empty())
    wrong("the sum of {} got as far as {}, but never reached rank {}. Look at your second lap.",
          elements, name_ranks(finished), rank);

  const auto untouched = ranks_where(n, [&](int other) {
    std::vector own(n, 0);
    own[other] = 1;
    return counts_on(other) == own;
  });
  if (std::ssize(untouched) == n)
    wrong("{} {} never summed. Every rank still has its own values there.", elements,
          run.size() == 1 ? "was" : "were");

  const auto missing = ranks_where(n, [&](int other) { return counts[other] == 0; });
  wrong(
      "on rank {}, the values of {} are missing from {}. Either the first lap did not add them, or "
      "the second lap overwrote the sum. The second lap must start with the chunk that a rank has "
      "just finished.",
      rank, name_ranks(missing), elements);
}

void sums_are_right(const Case& given, const Outcomes& ranks) {
  for (int rank = 0; rank < given.ranks; ++rank) {
    const Floats& x = ranks[rank]["x"];
    const auto counts_at = [&](std::int64_t i) { return additions_in(x, i, given.ranks); };
    const auto bad = first_run(
        std::ssize(x), [&](std::int64_t i) { return counts_at(i) != std::vector(given.ranks, 1); });
    if (bad.size() > 0)
      explain(ranks, rank, first_run(std::ssize(x), [&](std::int64_t i) {
                return counts_at(i) == counts_at(bad.begin);
              }));
  }
}

void is_a_ring(const Case& given, const Outcomes& ranks) {
  for (int rank = 0; rank < given.ranks; ++rank) {
    const int next = (rank + 1) % given.ranks;
    if (ranks[rank].floats_sent() == 0) wrong("rank {} sent nothing to rank {}.", rank, next);
    for (const lockstep::Call& call : ranks[rank].calls) {
      if (call.to >= 0 && call.to != next)
        wrong(
            "rank {} sends to rank {} at {}. In a ring it sends only to the next rank, which is "
            "{}.",
            rank, call.to, call.place, next);
    }
  }
}

void sends_little(const Case& given, const Outcomes& ranks) {
  const int n = given.ranks;
  const int rounds = 2 * (n - 1);
  const std::int64_t chunk = given["length"] / n;
  for (int rank = 0; rank < n; ++rank) {
    if (ranks[rank].floats_sent() > rounds * (chunk + n))
      wrong(
          "rank {} sent {} floats, but {} are enough: {} chunks of {}. A message should carry one "
          "chunk, and not all of x.",
          rank, ranks[rank].floats_sent(), rounds * chunk, rounds, chunk);
    const auto messages =
        std::ranges::count_if(ranks[rank].calls, [](const auto& call) { return call.to >= 0; });
    if (messages > rounds)
      wrong(
          "rank {} sent {} messages, but {} are enough. Each message costs time, however small it "
          "is.",
          rank, messages, rounds);
  }
}

Case with(int ranks, int length) { return {ranks, {{"length", length}}}; }

const std::vector even{with(1, 4), with(2, 4), with(3, 6), with(4, 600)};
const std::vector uneven{with(4, 11), with(3, 7), with(5, 103), with(4, 2), with(3, 0)};
const std::vector large{with(4, 600), with(5, 600), with(4, 603)};

const bool added = add(
    {.name = "02_ring_all_reduce",
     .allowed_calls = {"send", "recv", "send_recv"},
     .advice = "In every round, each rank sends to the next and receives from the previous one. "
               "Use send_recv for that, even if a chunk is empty. Chunks can differ in length, so "
               "size the receiving buffer for the chunk that arrives.",
     .run_answer = run_answer,
     .checks = {{"every rank gets the sums", even, sums_are_right},
                {"x can have any length", uneven, sums_are_right},
                {"each rank sends only to the next", large, is_a_ring},
                {"each rank sends less than twice x", large, sends_little}}});

}  // namespace lab::grading::ring
