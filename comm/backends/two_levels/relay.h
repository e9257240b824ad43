#pragma once

#include "base/gpu/memory.h"
#include "comm/backends/two_levels/tiers.h"
#include "comm/group/backend.h"

namespace lockstep::detail {

/// Runs a collective as up to three smaller ones, so that no data crosses to a host twice:
///
///     call            within each host   among leaders    within each host
///     broadcast                          broadcast        broadcast
///     reduce          reduce             reduce
///     all_reduce      reduce             all_reduce       broadcast
///     reduce_scatter  reduce             reduce_scatter   scatter
///     all_gather      gather             all_gather       broadcast
///
/// In a gather, scatter or all-to-all each part has one receiver, so it goes straight there.
class Relay {
 public:
  /// `memory` is for the ranks of this host, and `network` for all.
  Relay(Backend& memory, Backend& network, bool checks_signatures)
      : memory_(memory), network_(network), checks_signatures_(checks_signatures) {}

  void run(const Operation& call, const Signature& signature, const Tiers& tiers);

 private:
  /// One piece of memory with a part for each member, host after host.
  struct Packed {
    Buffer whole;
    std::vector<Buffer> by_member;
    std::vector<Buffer> by_host;
    std::vector<Buffer> here;  ///< The parts of this host's members.
  };

  void compare(std::uint64_t balance);
  void all_reduce(const Buffer& x, ReduceOp op);
  void reduce(const Operation& call);
  void reduce_scatter(const Operation& call);
  void all_gather(const Operation& call);
  void send_straight(const Operation& call);

  std::vector<Buffer> in_order_of_hosts(const Parts& parts, int size) const;
  Packed cut(const Buffer& whole, const std::vector<std::int64_t>& lengths) const;

  /// These two run a step. Its root is the host's leader, or the leader who is the call's root.
  void within_host(Operation step);
  void among_leaders(Operation step);
  void run_step(Backend& level, const Membership& group, Operation step) const;

  Backend& memory_;
  Backend& network_;
  bool checks_signatures_;
  Scratch scratch_;

  // Of the call that is running.
  const Tiers* tiers_ = nullptr;
  std::uint64_t hash_ = 0;
};

}  // namespace lockstep::detail
