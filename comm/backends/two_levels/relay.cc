#include "comm/backends/two_levels/relay.h"

#include "base/bytes.h"
#include "comm/group/packing.h"
#include "comm/group/reduction.h"

namespace lockstep::detail {
namespace {

Operation step_on(Verb verb, const Buffer& x, ReduceOp op = ReduceOp::sum) {
  Operation step;
  step.verb = verb;
  step.out = x;
  step.op = op;
  return step;
}

Operation step_from_parts(Verb verb, const ConstParts& in, const Buffer& out,
                          ReduceOp op = ReduceOp::sum) {
  Operation step = step_on(verb, out, op);
  step.uneven = true;
  step.in_parts = in;
  return step;
}

Operation step_to_parts(Verb verb, const ConstBuffer& in, const Parts& out) {
  Operation step = step_on(verb, {});
  step.uneven = true;
  step.in = in;
  step.out_parts = out;
  return step;
}

Operation step_between_parts(const ConstParts& in, const Parts& out) {
  Operation step = step_from_parts(Verb::all_to_all, in, {});
  step.out_parts = out;
  return step;
}

// A mean is a sum, in a dtype that can hold it, which is divided once at the end.
ReduceOp op_of_steps(const Operation& call) {
  return call.op == ReduceOp::mean ? ReduceOp::sum : call.op;
}

}  // namespace

void Relay::run(const Operation& call, const Signature& signature, const Tiers& tiers) {
  tiers_ = &tiers;
  hash_ = signature.hash;
  const bool only_meets = call.is<Verb::barrier, Verb::subgroup>();
  if (checks_signatures_ || only_meets) compare(signature.balance);
  if (call.verb == Verb::broadcast) {
    among_leaders(step_on(Verb::broadcast, call.out));
    within_host(step_on(call.is_in_place() ? Verb::barrier : Verb::broadcast, call.out));
  } else if (call.verb == Verb::reduce_scatter) {
    reduce_scatter(call);
  } else if (call.reduces()) {
    reduce(call);
  } else if (call.is<Verb::all_gather, Verb::split>()) {
    all_gather(call);
  } else if (!only_meets) {
    send_straight(call);
  }
}

/// Both backends compare the hashes in any call this small.
void Relay::compare(std::uint64_t balance) {
  auto total = static_cast<std::int64_t>(balance);
  all_reduce(total, ReduceOp::sum);
  if (total != 0) throw Disagreement();
}

void Relay::all_reduce(const Buffer& x, ReduceOp op) {
  within_host(step_on(Verb::reduce, x, op));
  among_leaders(step_on(Verb::all_reduce, x, op));
  within_host(step_on(Verb::broadcast, x));
}

void Relay::reduce(const Operation& call) {
  const Buffer& x = call.out;
  const bool gets_result = call.verb == Verb::all_reduce || call.group->rank == call.root;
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

void Relay::reduce_scatter(const Operation& call) {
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

void Relay::all_gather(const Operation& call) {
  const int size = call.group->size();
  const Packed all = cut(joined_or_scratch(in_order_of_hosts(call.out_parts, size), size, scratch_),
                         lengths_of(call.out_parts, size));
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

void Relay::send_straight(const Operation& call) {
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

std::vector<Buffer> Relay::in_order_of_hosts(const Parts& parts, int size) const {
  std::vector<Buffer> ordered;
  for (const std::vector<int>& host : tiers_->members) {
    for (const int member : host) ordered.push_back(parts.part(member, size));
  }
  return ordered;
}

Relay::Packed Relay::cut(const Buffer& whole, const std::vector<std::int64_t>& lengths) const {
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

void Relay::within_host(Operation step) { run_step(memory_, tiers_->here, std::move(step)); }

void Relay::among_leaders(Operation step) {
  if (tiers_->leads()) run_step(network_, tiers_->leaders, std::move(step));
}

void Relay::run_step(Backend& level, const Membership& group, Operation step) const {
  step.group = &group;
  step.was_compared = true;
  level.collective(step, {.hash = hash_});
}

}  // namespace lockstep::detail
