#pragma once

#include <span>

#include <lockstep/tensor/tensor.h>
#include <lockstep/trainers/gradient_sync.h>

#include "base/members_by_host.h"

namespace lockstep::detail {

/// A sync's options, checked and with their defaults filled in.
struct SyncPlan {
  Group group;
  std::string strategy;
  std::int64_t length;
  std::int64_t extras;
  SumOrder order;
  int micro_batches;
  Device device;

  /// The members that share their gradients' memory, host by host. The first is member 0. Where
  /// nothing is shared, each member counts as a host.
  MembersByHost hosts;

  /// By member: its turn when the micro-batches are handed out. The members of a host have
  /// neighbouring turns, so that the host owns large subtrees however its ranks are numbered.
  std::vector<int> turns;

  /// Fills in `hosts` and `turns`.
  void find_hosts();

  /// Makes each member a host of its own, and leaves the `turns` as they are.
  void share_nothing();

  const std::vector<int>& own_host() const { return hosts[host_with(group.rank(), hosts)]; }

  /// A gradient with its extras.
  Range whole() const { return {0, length + extras}; }

  /// The sums that `member` makes alone, as runs of micro-batches.
  std::vector<Range> nodes_of(int member) const { return nodes_of({&member, 1}); }

  /// The sums that the members of a host make together.
  std::vector<Range> nodes_of(std::span<const int> host) const;
};

inline int default_micro_batches(SumOrder order, int members) {
  return order == SumOrder::any ? members : 8;
}

/// Slices are whole blocks of this many floats, and a norm is the norm of its blocks' norms.
inline constexpr std::int64_t block_length = 256;

/// How many of them hold `length` floats.
inline std::int64_t blocks_in(std::int64_t length) {
  return (length + block_length - 1) / block_length;
}

/// A slice of `range` for each of `size` members. All have `slice_length`, until `range` runs out.
std::vector<Range> cut_into_slices(const Range& range, int size);
std::int64_t slice_length(const Range& range, int size);

/// The numbers that are in both, or else none, at the nearer end of `bounds`.
Range clamp(const Range& range, const Range& bounds);

inline View part_of(const View& flat, const Range& range) {
  return flat.slice(0, range.begin, range.end);
}
Parts parts_of(const View& flat, const std::vector<Range>& ranges);

}  // namespace lockstep::detail
