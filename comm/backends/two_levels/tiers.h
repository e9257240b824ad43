#pragma once

#include <vector>

#include "base/members_by_host.h"
#include "comm/group/operation.h"

namespace lockstep::detail {

/// Which ranks of the job can share memory.
struct Hosts {
  explicit Hosts(std::vector<int> hosts);

  std::vector<int> of_rank;      ///< By world rank.
  std::vector<int> local_ranks;  ///< By world rank: its number among the ranks of its host.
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
