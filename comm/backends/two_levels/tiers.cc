#include "comm/backends/two_levels/tiers.h"

#include <algorithm>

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

Hosts::Hosts(std::vector<int> hosts, int own_rank)
    : of_rank(std::move(hosts)), own_rank_(own_rank) {
  std::map<int, int> counts;
  for (const int host : of_rank) local_ranks.push_back(counts[host]++);
}

bool Hosts::are_here(const Membership& group) const {
  return std::ranges::all_of(group.world_ranks, [this](int rank) { return is_here(rank); });
}

const Membership& Hosts::in_local_ranks(const Membership& group) {
  if (const auto known = local_groups_.find(group.id); known != local_groups_.end())
    return known->second;
  std::vector<int> ranks = group.world_ranks;
  for (int& rank : ranks) rank = local_ranks[is_here(rank) ? rank : own_rank_];
  return local_groups_.try_emplace(group.id, ranks, local_ranks[own_rank_]).first->second;
}

Tiers::Tiers(const Hosts& hosts, const Membership& group, int root)
    : members(
          members_by_host(group.size(), root,
                          [&](int member) { return hosts.of_rank[group.world_ranks[member]]; })),
      own_host(host_with(group.rank, members)),
      here(local_group(hosts, group, members[own_host])),
      leaders(leaders_of(group, members)) {}

}  // namespace lockstep::detail
