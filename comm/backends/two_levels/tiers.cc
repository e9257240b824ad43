#include "comm/backends/two_levels/tiers.h"

#include <algorithm>
#include <map>

namespace lockstep::detail {
namespace {

Membership local_group(const Hosts& hosts, const Membership& group, std::vector<int> members) {
  const auto local_rank = [&](int member) { return hosts.local_ranks[group.world_ranks[member]]; };
  std::ranges::transform(members, members.begin(), local_rank);
  return {std::move(members), local_rank(group.rank)};
}

Membership leaders_of(const Membership& group, const MembersByHost& members) {
  std::vector<int> leaders(members.size());
  std::ranges::transform(members, leaders.begin(),
                         [&](const auto& host) { return group.world_ranks[host.front()]; });
  return {std::move(leaders), group.world_ranks[group.rank]};
}

}  // namespace

Hosts::Hosts(std::vector<int> hosts) : of_rank(std::move(hosts)) {
  std::map<int, int> counts;
  for (const int host : of_rank) local_ranks.push_back(counts[host]++);
}

Tiers::Tiers(const Hosts& hosts, const Membership& group, int root)
    : members(
          members_by_host(group.size(), root,
                          [&](int member) { return hosts.of_rank[group.world_ranks[member]]; })),
      own_host(host_with(group.rank, members)),
      here(local_group(hosts, group, members[own_host])),
      leaders(leaders_of(group, members)) {}

}  // namespace lockstep::detail
