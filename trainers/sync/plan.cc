#include "trainers/sync/plan.h"

#include <algorithm>
#include <functional>

#include "trainers/sync/sum_tree.h"

namespace lockstep::detail {

void SyncPlan::find_hosts() {
  if (order == SumOrder::fixed && device == Device::cpu) {
    hosts = members_by_host(group.size(), 0, [&](int member) { return host_of(group, member); });
  } else {
    share_nothing();
  }
  turns.resize(group.size());
  int turn = 0;
  for (const std::vector<int>& host : hosts) {
    for (const int member : host) turns[member] = turn++;
  }
}

void SyncPlan::share_nothing() { hosts = members_by_host(group.size(), 0, std::identity()); }

std::vector<Range> SyncPlan::nodes_of(std::span<const int> host) const {
  Range owned = micro_batches_of(micro_batches, group.size(), turns[host.front()]);
  for (const int member : host.subspan(1))
    owned.end += micro_batches_of(micro_batches, group.size(), turns[member]).size();
  if (order == SumOrder::any && owned.size() > 0) return {owned};
  return whole_nodes({0, micro_batches}, owned);
}

std::int64_t slice_length(const Range& range, int size) {
  return (blocks_in(range.size()) + size - 1) / size * block_length;
}

std::vector<Range> cut_into_slices(const Range& range, int size) {
  const std::int64_t length = slice_length(range, size);
  std::vector<Range> slices(size);
  for (int member = 0; member < size; ++member) {
    slices[member] =
        clamp({range.begin + (member * length), range.begin + ((member + 1) * length)}, range);
  }
  return slices;
}

Range clamp(const Range& range, const Range& bounds) {
  return {std::clamp(range.begin, bounds.begin, bounds.end),
          std::clamp(range.end, bounds.begin, bounds.end)};
}

Parts parts_of(const View& flat, const std::vector<Range>& ranges) {
  std::vector<Buffer> parts;
  parts.reserve(ranges.size());
  for (const Range& range : ranges) parts.push_back(part_of(flat, range));
  return parts;
}

}  // namespace lockstep::detail
