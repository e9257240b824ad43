#include "comm/backends/two_levels/tiers.h"

#include <algorithm>
#include <map>

namespace lockstep::detail {
namespace {

std::vector<std::vector<int>> members_by_host(const Hosts& hosts, const Membership& group,
                                              int root) {
  const auto host_of = [&](int member) { return hosts.of_rank[group.world_ranks[member]]; };
  std::vector<std::vector<int>> members{{root}};
  std::map<int, std::size_t> places{{host_of(root), 0}};
  for (int member = 0; member < group.size(); ++member) {
    if (member == root) continue;
    const auto [place, is_new] = places.try_emplace(host_of(member), members.size());
    if (is_new) members.emplace_back();
    members[place->second].push_back(member);
  }
  return members;
}

int host_with(int member, const std::vector<std::vector<int>>& members) {
  const auto has_it = [&](const auto& host) { return std::ranges::count(host, member) > 0; };
  return static_cast<int>(std::ranges::find_if(members, has_it) - members.begin());
}

Membership local_group(const Hosts& hosts, const Membership& group, std::vector<int> members) {
  const auto local_rank = [&](int member) { return hosts.local_ranks[group.world_ranks[member]]; };
  std::ranges::transform(members, members.begin(), local_rank);
  return {std::move(members), local_rank(group.rank)};
}

Membership leaders_of(const Membership& group, const std::vector<std::vector<int>>& members) {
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
    : members(members_by_host(hosts, group, root)),
      own_host(host_with(group.rank, members)),
      here(local_group(hosts, group, members[own_host])),
      leaders(leaders_of(group, members)) {}

}  // namespace lockstep::detail
