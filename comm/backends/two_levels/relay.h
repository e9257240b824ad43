#pragma once

#include "base/bytes.h"
#include "comm/group/backend.h"
#include "comm/group/hosts.h"
#include "comm/group/reduction.h"
#include "comm/group/staging.h"

namespace lockstep::detail {

/// A group as one of its members sees it: the members on its own host, and a leader for each host.
struct Tiers {
  /// `root` leads its host, and that host comes first. Other hosts are led by their first member.
  Tiers(Hosts& hosts, const Membership& group, int root)
      : members(
            members_by_host(group.size(), root,
                            [&](int member) { return hosts.of_rank[group.world_ranks[member]]; })),
        own_host(host_with(group.rank, members)),
        here(hosts.in_local_ranks(group.subset(members[own_host]))),
        leaders(group.subset(leaders_of(members))) {}

  bool leads() const { return here.rank == 0; }

  MembersByHost members;  ///< Each host's leader comes first.
  int own_host;
  Membership here;     ///< In local ranks, which is how the shm backend counts.
  Membership leaders;  ///< In world ranks.
};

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

  void run(const Operation& call, const Signature& signature, const Tiers& tiers) {
    tiers_ = &tiers;
    hash_ = signature.hash;
    if (checks_signatures_ || call.only_meets()) compare(signature);
    if (call.verb == Verb::broadcast) {
      among_leaders(step_on(Verb::broadcast, call.out));
      within_host(step_on(call.is_in_place() ? Verb::barrier : Verb::broadcast, call.out));
    } else if (call.verb == Verb::reduce_scatter) {
      reduce_scatter(call);
    } else if (call.reduces()) {
      reduce(call);
    } else if (call.is<Verb::all_gather, Verb::split>()) {
      all_gather(call);
    } else if (!call.only_meets()) {
      send_straight(call);
    }
  }

 private:
  /// One piece of memory with a part for each member, host after host.
  struct Packed {
    Buffer whole;
    std::vector<Buffer> by_member;
    std::vector<Buffer> by_host;
    std::vector<Buffer> here;  ///< The parts of this host's members.
  };

  static Operation step_on(Verb verb, const Buffer& x, ReduceOp op = ReduceOp::sum) {
    Operation step;
    step.verb = verb;
    step.out = x;
    step.op = op;
    return step;
  }

  static Operation step_from_parts(Verb verb, const ConstParts& in, const Buffer& out,
                                   ReduceOp op = ReduceOp::sum) {
    Operation step = step_on(verb, out, op);
    step.uneven = true;
    step.in_parts = in;
    return step;
  }

  static Operation step_to_parts(Verb verb, const ConstBuffer& in, const Parts& out) {
    Operation step = step_on(verb, {});
    step.uneven = true;
    step.in = in;
    step.out_parts = out;
    return step;
  }

  static Operation step_between_parts(const ConstParts& in, const Parts& out) {
    Operation step = step_from_parts(Verb::all_to_all, in, {});
    step.out_parts = out;
    return step;
  }

  /// A mean is a sum, in a dtype that can hold it, which is divided once at the end.
  static ReduceOp op_of_steps(const Operation& call) {
    return call.op == ReduceOp::mean ? ReduceOp::sum : call.op;
  }

  /// Both backends compare the hashes in any call this small.
  void compare(const Signature& signature) {
    auto total = static_cast<std::int64_t>(signature.balance);
    all_reduce(total, ReduceOp::sum);
    if (!signature.accepts(static_cast<std::uint64_t>(total))) throw Disagreement();
  }

  void all_reduce(const Buffer& x, ReduceOp op) {
    within_host(step_on(Verb::reduce, x, op));
    among_leaders(step_on(Verb::all_reduce, x, op));
    within_host(step_on(Verb::broadcast, x));
  }

  void reduce(const Operation& call) {
    const Buffer& x = call.out;
    const bool gets_result = call.verb == Verb::all_reduce || call.is_root();
    const DType dtype = dtype_for_terms(x.dtype(), call.op);
    // A leader's buffer takes its host's sum, so one that must keep its own works on a copy.
    const bool in_place = dtype == x.dtype() && (gets_result || !tiers_->leads());
    const Buffer work = in_place ? x : scratch_.reserve(dtype, x.elements());
    copy_terms(x, work);
    if (call.verb == Verb::all_reduce) {
      all_reduce(work, op_of_steps(call));
    } else {
      within_host(step_on(Verb::reduce, work, op_of_steps(call)));
      among_leaders(step_on(Verb::reduce, work, op_of_steps(call)));
    }
    if (gets_result && call.op == ReduceOp::mean) divide(work, call.group->size(), x);
  }

  void reduce_scatter(const Operation& call) {
    const int size = call.group->size();
    const DType dtype = dtype_for_terms(call.out.dtype(), call.op);
    const Packed terms = cut(scratch_.reserve(dtype, total_elements(call.in_parts, size)),
                             lengths_of(call.in_parts, size));
    for (int member = 0; member < size; ++member)
      copy_terms(call.in_part(member), terms.by_member[member]);
    const Buffer& own = terms.by_member[call.group->rank];

    within_host(step_on(Verb::reduce, terms.whole, op_of_steps(call)));
    among_leaders(step_from_parts(Verb::reduce_scatter, terms.by_host,
                                  terms.by_host[tiers_->own_host], op_of_steps(call)));
    within_host(step_from_parts(Verb::scatter, terms.here, own));
    call.op == ReduceOp::mean ? divide(own, size, call.out) : copy_bytes(own, call.out);
  }

  void all_gather(const Operation& call) {
    const int size = call.group->size();
    std::vector<Buffer> in_order_of_hosts;
    for (const std::vector<int>& host : tiers_->members) {
      for (const int member : host) in_order_of_hosts.push_back(call.out_part(member));
    }
    const Packed all =
        cut(joined_or_scratch(in_order_of_hosts, size, scratch_), lengths_of(call.out_parts, size));
    const auto among_hosts = [&] {
      among_leaders(step_to_parts(Verb::all_gather, all.by_host[tiers_->own_host], all.by_host));
    };
    const auto unpack = [&] {
      for (int member = 0; member < size; ++member)
        copy_bytes(all.by_member[member], call.out_part(member));
    };
    if (!call.is_in_place()) {
      within_host(step_to_parts(Verb::gather, call.in, all.here));
      among_hosts();
      within_host(step_on(Verb::broadcast, all.whole));
      unpack();
      return;
    }
    // The host's members share the output, so its leader alone reads and writes it.
    within_host(step_on(Verb::barrier, {}));
    if (tiers_->leads()) {
      for (const int member : tiers_->members[tiers_->own_host])
        copy_bytes(call.out_part(member), all.by_member[member]);
      among_hosts();
      unpack();
    }
    within_host(step_on(Verb::barrier, {}));
  }

  void send_straight(const Operation& call) {
    std::vector<ConstBuffer> far_in(call.group->size());
    std::vector<Buffer> far_out(call.group->size());
    for (int member = 0; member < call.group->size(); ++member) {
      far_in[member] = call.outgoing(member);
      far_out[member] = call.incoming(member);
    }
    std::vector<ConstBuffer> near_in;
    std::vector<Buffer> near_out;
    for (const int member : tiers_->members[tiers_->own_host]) {
      near_in.push_back(std::exchange(far_in[member], {}));
      near_out.push_back(std::exchange(far_out[member], {}));
    }
    within_host(step_between_parts(near_in, near_out));
    run_step(network_, *call.group, step_between_parts(far_in, far_out));
  }

  Packed cut(const Buffer& whole, const std::vector<std::int64_t>& lengths) const {
    Packed packed{whole, std::vector<Buffer>(lengths.size())};
    std::int64_t end = 0;
    for (const std::vector<int>& host : tiers_->members) {
      const std::int64_t begin = end;
      for (const int member : host) {
        packed.by_member[member] = whole.slice(end, end + lengths[member]);
        end += lengths[member];
      }
      packed.by_host.push_back(whole.slice(begin, end));
    }
    for (const int member : tiers_->members[tiers_->own_host])
      packed.here.push_back(packed.by_member[member]);
    return packed;
  }

  /// This and the next run a step. Its root is the host's leader, or the call's own root.
  void within_host(Operation step) { run_step(memory_, tiers_->here, std::move(step)); }

  void among_leaders(Operation step) {
    if (tiers_->leads()) run_step(network_, tiers_->leaders, std::move(step));
  }

  void run_step(Backend& level, const Membership& group, Operation step) const {
    step.group = &group;
    step.was_compared = true;
    level.collective(step, {.hash = hash_});
  }

  Backend& memory_;
  Backend& network_;
  bool checks_signatures_;
  Scratch scratch_;

  // Of the call that is running.
  const Tiers* tiers_ = nullptr;
  std::uint64_t hash_ = 0;
};

}  // namespace lockstep::detail
