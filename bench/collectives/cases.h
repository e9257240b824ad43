// The collectives that lockstep-bench times, on float32, with rank 0 as the root.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <lockstep/comm/group.h>

namespace lockstep::bench {

/// Sizes and bandwidths are as nccl-tests defines them. The size is that of the larger buffer.
struct Case {
  /// What part j of rank i's output must hold.
  enum class Holds : std::uint8_t {
    nothing,
    roots,
    sum,
    own_part_of_sum,
    rank_js,
    roots_part_i,
    rank_js_part_i,
    previous_ranks
  };

  std::string_view name;
  bool in_has_parts;
  bool out_has_parts;
  bool in_place;
  bool only_root_gets;
  Holds holds;

  /// Bus bandwidth over algorithm bandwidth, among `n` ranks.
  double (*bus_factor)(double n);
  void (*call)(const Group& group, const Buffer& in, const Buffer& out);
};

std::span<const Case> all_cases();

struct Measurement {
  std::int64_t bytes;  ///< What was asked for, rounded down to whole elements for each rank.
  double seconds;
};

/// A collective. Throws Error if the call gives a wrong result, before or after it is timed.
Measurement measure(const Group& group, const Case& what, std::int64_t bytes);

}  // namespace lockstep::bench
