#include <algorithm>

#include "trainers/sync/sums.h"

namespace lockstep::detail {
namespace {

/// The slice of `owner`, who is on another host, must cross the network. One member of `host` sends
/// and receives it for all of them, and is called its carrier. They take turns, to share the work.
int carrier_for(int owner, const std::vector<int>& host, const SyncPlan& plan) {
  return host[plan.turns[owner] % host.size()];
}

/// The members of other hosts for whose slices this member is the carrier.
std::vector<int> carried_by_this_member(const SyncPlan& plan, const Slots& slots) {
  std::vector<int> owners;
  for (int owner = 0; owner < plan.group.size(); ++owner) {
    if (!slots.is_here(owner) && carrier_for(owner, plan.own_host(), plan) == plan.group.rank())
      owners.push_back(owner);
  }
  return owners;
}

std::vector<Buffer> no_parts(const SyncPlan& plan) {
  return std::vector(plan.group.size(), Buffer(nullptr, DType::float32, {0}, plan.device));
}

}  // namespace

SliceSum::SliceSum(const SyncPlan& plan, Slots& slots, const Range& range)
    : group_(plan.group), slots_(&slots) {
  const std::vector<Range> slices = cut_into_slices(range, group_.size());
  const Range& own = slices[group_.rank()];
  const std::vector<int> carried = carried_by_this_member(plan, slots);
  for (const int owner : carried) {
    for (const Addition& addition : slots.plan_host_sums(slices[owner]))
      host_additions_.push_back(addition);
  }

  std::vector<std::vector<Range>> nodes;
  std::int64_t incoming = -std::ssize(slots.host_nodes());
  for (const std::vector<int>& host : plan.hosts)
    incoming += std::ssize(nodes.emplace_back(plan.nodes_of(host)));
  inbox_ = Tensor::empty({incoming, own.size()}, plan.device);

  const auto most_nodes = std::ssize(std::ranges::max(nodes, {}, &std::vector<Range>::size));
  std::vector<Term> terms = slots.terms(own);
  std::int64_t rows_used = 0;
  for (std::int64_t i = 0; i < most_nodes && slots.must_travel(); ++i) {
    std::vector<Buffer> out = no_parts(plan);
    std::vector<Buffer> in = no_parts(plan);
    for (const int owner : carried) {
      if (i < std::ssize(slots.host_nodes()))
        out[owner] = part_of(slots.rows().select(0, i), slices[owner]);
    }
    for (std::size_t host = 0; host < nodes.size(); ++host) {
      const std::vector<int>& members = plan.hosts[host];
      if (slots.is_here(members.front()) || i >= std::ssize(nodes[host])) continue;
      terms.push_back({nodes[host][i], inbox_.select(0, rows_used++)});
      in[carrier_for(group_.rank(), members, plan)] = terms.back().value;
    }
    rounds_.push_back({out, in});
  }
  additions_ = plan_additions({0, plan.micro_batches}, terms, part_of(slots.total(), own));
}

void SliceSum::make_host_sums() const {
  slots_->wait_for_all();
  for (const Addition& addition : host_additions_) addition.run();
}

void SliceSum::exchange() const {
  make_host_sums();
  for (const Round& round : rounds_) group_.all_to_allv(round.out, round.in);
}

void SliceSum::start_exchange(std::vector<Pending>& in_flight) const {
  make_host_sums();
  for (const Round& round : rounds_)
    in_flight.push_back(group_.all_to_allv_async(round.out, round.in));
}

void SliceSum::add_up() const {
  for (const Addition& addition : additions_) addition.run();
}

SliceGather::SliceGather(const SyncPlan& plan, Slots& slots, const std::vector<Range>& slices)
    : group_(plan.group),
      slots_(&slots),
      is_empty_(std::ranges::all_of(slices, [](const Range& slice) { return slice.size() == 0; })),
      in_(parts_of(slots.total(), slices)) {
  if (!slots.are_shared()) return;
  std::vector<Buffer> out = no_parts(plan);
  std::vector<Buffer> in = no_parts(plan);
  for (const std::vector<int>& host : plan.hosts) {
    if (!slots.is_here(host.front()))
      out[carrier_for(group_.rank(), host, plan)] = in_.part(group_.rank(), group_.size());
  }
  for (const int owner : carried_by_this_member(plan, slots))
    in[owner] = in_.part(owner, group_.size());
  out_ = out;
  in_ = in;
}

void SliceGather::run() const {
  if (slots_->must_travel() && !is_empty_) {
    slots_->are_shared() ? group_.all_to_allv(out_, in_)
                         : group_.all_gatherv(in_.part(group_.rank(), group_.size()), in_);
  }
  slots_->wait_for_all();
}

}  // namespace lockstep::detail
