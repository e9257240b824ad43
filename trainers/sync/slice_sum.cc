#include <algorithm>

#include "trainers/sync/sums.h"

namespace lockstep::detail {

SliceSum::SliceSum(const SyncPlan& plan, Slots& slots, const Range& range)
    : group_(plan.group), slots_(&slots) {
  const int rank = group_.rank();
  const int size = group_.size();
  const std::vector<Range> slices = cut_into_slices(range, size);
  const auto must_send = [&](int member) { return member != rank && !slots.are_shared(); };
  std::vector<std::vector<Range>> nodes(size);
  std::int64_t incoming = 0;
  for (int member = 0; member < size; ++member) {
    nodes[member] = plan.nodes_of(member);
    if (must_send(member)) incoming += std::ssize(nodes[member]);
  }
  inbox_ = Tensor::empty({incoming, slices[rank].size()}, plan.device);

  const Buffer nothing(nullptr, DType::float32, {0}, plan.device);
  const auto most_nodes = std::ssize(std::ranges::max(nodes, {}, &std::vector<Range>::size));
  std::vector<Term> terms;
  std::int64_t rows_used = 0;
  for (std::int64_t i = 0; i < most_nodes; ++i) {
    std::vector<Buffer> out(size, nothing);
    std::vector<Buffer> in(size, nothing);
    for (int member = 0; member < size; ++member) {
      if (member != rank && i < std::ssize(nodes[rank]))
        out[member] = part_of(slots.slot(rank, i), slices[member]);
      if (i >= std::ssize(nodes[member])) continue;
      const View term = must_send(member) ? inbox_.select(0, rows_used++)
                                          : part_of(slots.slot(member, i), slices[rank]);
      terms.push_back({nodes[member][i], term});
      if (member != rank) in[member] = term;
    }
    if (!slots.are_shared()) rounds_.push_back({out, in});
  }
  additions_ = plan_additions({0, plan.micro_batches}, terms, part_of(slots.total(), slices[rank]));
}

void SliceSum::exchange() const {
  if (slots_->are_shared()) slots_->wait_for_all();
  for (const Round& round : rounds_) group_.all_to_allv(round.out, round.in);
}

void SliceSum::start_exchange(std::vector<Pending>& in_flight) const {
  for (const Round& round : rounds_)
    in_flight.push_back(group_.all_to_allv_async(round.out, round.in));
}

void SliceSum::add_up() const {
  for (const Addition& addition : additions_) addition.run();
}

}  // namespace lockstep::detail
