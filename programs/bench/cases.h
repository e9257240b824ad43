// The collectives that lockstep-bench times, on float32, with rank 0 as the root.
#pragma once

#include <span>

#include <lockstep/comm/group.h>

namespace lockstep::program {

/// An element of a rank's output.
struct Place {
  int rank, ranks, part;
  std::int64_t index;        ///< Within its part.
  std::int64_t in_own_part;  ///< The same place in an input's part for this rank.
};

/// Sizes and bandwidths are as nccl-tests defines them. The size is that of the larger buffer.
struct Case {
  std::string_view name;
  bool in_has_parts;
  bool out_has_parts;
  bool in_place;
  bool only_root_gets;

  /// Bus bandwidth over algorithm bandwidth, among `n` ranks.
  double (*bus_factor)(double n);
  void (*call)(const Group& group, const Buffer& in, const Buffer& out);
  float (*expected)(const Place& place);  ///< Null if the call has no data.
};

std::span<const Case> all_cases();

struct Measurement {
  std::int64_t bytes;  ///< What was asked for, rounded down to whole elements for each rank.
  double seconds;
};

/// A collective. Throws Error if the call gives a wrong result, before or after it is timed.
Measurement measure(const Group& group, const Case& what, std::int64_t bytes);

}  // namespace lockstep::program
