#pragma once

#include <map>
#include <vector>

#include "comm/group/members_by_host.h"
#include "comm/group/operation.h"

namespace lockstep::detail {

/// Which ranks of the job can share memory.
class Hosts {
 public:
  Hosts(std::vector<int> hosts, int own_rank);

  /// Whether they are on this rank's host.
  bool is_here(int world_rank) const { return of_rank[world_rank] == of_rank[own_rank_]; }
  bool are_here(const Membership& group) const;

  /// The same members in the same order, as the shm backend counts them. A call must involve none
  /// on another host, for whom this rank stands in.
  const Membership& in_local_ranks(const Membership& group);

  std::vector<int> of_rank;      ///< By world rank.
  std::vector<int> local_ranks;  ///< By world rank: its number among the ranks of its host.

 private:
  int own_rank_;
  std::map<std::uint64_t, Membership> local_groups_;  ///< By the id of the group in world ranks.
};

/// A group as one of its members sees it: the members on its own host, and a leader for each host.
struct Tiers {
  /// `root` leads its host, and that host comes first. Other hosts are led by their first member.
  Tiers(const Hosts& hosts, const Membership& group, int root);

  bool leads() const { return here.rank == 0; }

  MembersByHost members;  ///< Each host's leader comes first.
  int own_host;
  Membership here;     ///< In local ranks, which is how the shm backend counts.
  Membership leaders;  ///< In world ranks.
};

}  // namespace lockstep::detail
