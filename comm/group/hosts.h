// Which ranks run on which host.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "comm/group/operation.h"

namespace lockstep::detail {

/// For each host, the members of a group that run on it.
using MembersByHost = std::vector<std::vector<int>>;

/// Sorts the members from 0 up to `size` by `host_of(member)`. The member `first` comes first, and
/// so does its host. All others keep their order.
template <class HostOf>
MembersByHost members_by_host(int size, int first, const HostOf& host_of) {
  MembersByHost hosts{{first}};
  std::map<std::decay_t<decltype(host_of(first))>, std::size_t> places{{host_of(first), 0}};
  for (int member = 0; member < size; ++member) {
    if (member == first) continue;
    const auto [place, is_new] = places.try_emplace(host_of(member), hosts.size());
    if (is_new) hosts.emplace_back();
    hosts[place->second].push_back(member);
  }
  return hosts;
}

/// The index of the host that has `member`.
inline int host_with(int member, const MembersByHost& hosts) {
  const auto has_it = [&](const auto& host) { return std::ranges::count(host, member) > 0; };
  return static_cast<int>(std::ranges::find_if(hosts, has_it) - hosts.begin());
}

/// The first member of each host.
inline std::vector<int> leaders_of(const MembersByHost& hosts) {
  std::vector<int> leaders(hosts.size());
  std::ranges::transform(hosts, leaders.begin(), [](const auto& host) { return host.front(); });
  return leaders;
}

/// Which ranks of the job can share memory.
class Hosts {
 public:
  Hosts(std::vector<int> hosts, int own_rank) : of_rank(std::move(hosts)), own_rank_(own_rank) {
    std::map<int, int> counts;
    for (const int host : of_rank) local_ranks.push_back(counts[host]++);
  }

  /// Whether they are on this rank's host.
  bool is_here(int world_rank) const { return of_rank[world_rank] == of_rank[own_rank_]; }
  bool are_here(const Membership& group) const {
    return std::ranges::all_of(group.world_ranks, [this](int rank) { return is_here(rank); });
  }

  /// The same members in the same order, as the shm backend counts them. This rank takes the place
  /// of any member on another host, so a call must not involve those.
  const Membership& in_local_ranks(const Membership& group) {
    if (const auto known = local_groups_.find(group.id); known != local_groups_.end())
      return known->second;
    std::vector<int> ranks = group.world_ranks;
    for (int& rank : ranks) rank = local_ranks[is_here(rank) ? rank : own_rank_];
    return local_groups_.try_emplace(group.id, ranks, local_ranks[own_rank_]).first->second;
  }

  std::vector<int> of_rank;      ///< By world rank.
  std::vector<int> local_ranks;  ///< By world rank: its number among the ranks of its host.

 private:
  int own_rank_;
  std::map<std::uint64_t, Membership> local_groups_;  ///< By the id of the group in world ranks.
};

}  // namespace lockstep::detail
