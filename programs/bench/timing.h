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
    return largest(took.count()) / calls;
  };
  constexpr double seconds_a_round = 0.02;
  round_of(1);
  const int calls = static_cast<int>(std::clamp(seconds_a_round / round_of(2), 1.0, 10000.0));
  std::array<double, 7> rounds{};
  for (double& round : rounds) round = round_of(calls);
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

}  // namespace lockstep::bench
