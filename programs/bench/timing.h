// The one timing loop, for Lockstep's collectives and its peers' alike.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>

namespace lockstep::bench {

/// Every rank calls this. Returns the seconds that one `call` takes: the median of seven rounds of
/// back-to-back calls, each as long as its slowest rank took.
///
/// `largest` is a collective that returns the ranks' largest value. `settle` ends each round.
template <class Call, class Largest, class Settle>
double time_call(Call call, Largest largest, Settle settle) {
  const auto round_of = [&](int calls) {
    largest(0.0);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) call();
    settle();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    return largest(took.count());
  };
  round_of(1);  // Warms up.
  // Try each length. A guess from a few quick calls could make a round last for minutes.
  constexpr double shortest_round = 0.02;
  constexpr int most_calls = 8192;
  int calls = 1;
  while (calls < most_calls && round_of(calls) < shortest_round) calls *= 2;
  std::array<double, 7> rounds{};
  for (double& round : rounds) round = round_of(calls) / calls;
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

}  // namespace lockstep::bench
