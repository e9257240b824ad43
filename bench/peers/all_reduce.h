// What the two all-reduce baselines share.
#pragma once

#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "programs/bench/timing.h"

namespace lockstep::bench {

/// Checks and times `sum`, which works in place, at each size in bytes. Rank 0 prints a line of
/// JSON for each, as lockstep-bench does.
template <class Sum, class Largest>
void time_all_reduce(int rank, int ranks, std::span<char*> sizes, Sum sum, Largest largest) {
  for (const char* size : sizes) {
    std::vector<float> x(std::stoull(size) / sizeof(float), 1);
    sum(x);
    if (std::ranges::count(x, ranks) != std::ssize(x)) throw std::runtime_error("a wrong sum");
    const double seconds = time_call([&] { sum(x); }, largest, [] {});
    if (rank == 0) std::printf("{\"bytes\": %s, \"microseconds\": %.3f}\n", size, 1e6 * seconds);
  }
}

}  // namespace lockstep::bench
