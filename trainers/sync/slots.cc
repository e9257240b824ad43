#include "trainers/sync/slots.h"

#include <algorithm>

#include <fmt/format.h>

#include <lockstep/tensor/ops.h>

#include "base/os/local_socket.h"
#include "base/os/process.h"

namespace lockstep::detail {

Slots::Slots(SyncPlan& plan) : plan_(plan), rows_of_member_(plan.group.size()) {
  const int size = plan.group.size();
  // Whole blocks, so that every slot is aligned alike.
  const std::int64_t padded_length = size * slice_length(plan.whole(), size);
  const Shape with_total{rows_of(plan.own_host()) + 1, padded_length};
  if (std::ssize(plan.hosts) < size && padded_length > 0)
    share(with_total.elements() * sizeof(float));
  if (mapping_) {
    const View all(mapping_.get(), DType::float32, Layout(with_total));
    rows_ = all.slice(0, 0, with_total[0] - 1);
    total_ = part_of(all.select(0, with_total[0] - 1), plan.whole());
    neighbours_ = plan.group.subgroup(plan.own_host());
    neighbours_ids_.assign(plan.own_host().size(), id_);
  } else {
    plan.share_nothing();
    rows_ = own_ = Tensor::zeros({rows_of(plan.own_host()), padded_length}, plan.device);
    total_ = part_of(rows_.select(0, 0), plan.whole());
  }
  std::int64_t row = 0;
  for (const int member : plan.own_host()) {
    rows_of_member_[member] = {row, row + rows_of({&member, 1})};
    row = rows_of_member_[member].end;
  }
  host_nodes_ = plan.nodes_of(plan.own_host());
}

std::int64_t Slots::rows_of(std::span<const int> members) const {
  std::int64_t rows = 0;
  for (const int member : members)
    rows += std::max<std::int64_t>(std::ssize(plan_.nodes_of(member)), 1);
  return rows;
}

/// A collective. Gives each host one piece of memory that starts as zeros. If the system refuses
/// any member, as under `ulimit -f`, none gets it, and they must send their gradients.
void Slots::share(std::size_t bytes) {
  const Group& group = plan_.group;
  const std::string options = fingerprint(
      fmt::format("{} {} {} {}", plan_.strategy, plan_.length, plan_.extras, plan_.micro_batches));
  std::vector<std::string> everyones(group.size(), options + random_token());
  group.all_gather(std::string(everyones.front()), everyones);
  // Members that differ in their options will be told so by the first collective that sends.
  if (!std::ranges::all_of(everyones, [&](const auto& one) { return one.starts_with(options); }))
    return;
  id_ = static_cast<std::int64_t>(std::stoull(fingerprint(everyones.front()), nullptr, 16));

  int refusals = 0;
  std::shared_ptr<void> mapping;
  const int giver = plan_.own_host().front();
  try {
    const Descriptor memory = hand_over(
        "lockstep-" + everyones[giver], group.rank() == giver,
        [&] { return make_shared_memory(bytes); }, [&] { group.barrier(); });
    mapping = map_shared_memory(memory, bytes);
  } catch (const std::system_error&) {
    refusals = 1;
  }
  group.all_reduce(refusals);
  if (refusals == 0) mapping_ = mapping;
}

void Slots::wait_for_all() {
  if (neighbours_) neighbours_->all_gather(id_, neighbours_ids_);
  check_ids();
}

void Slots::first_waits_for_all() {
  if (neighbours_) neighbours_->gatherv(id_, neighbours_ids_, 0);
  check_ids();
}

void Slots::all_wait_for_first() {
  if (neighbours_) neighbours_->broadcast(neighbours_ids_[0], 0);
  check_ids();
}

void Slots::check_ids() const {
  if (std::ranges::count(neighbours_ids_, id_) == std::ssize(neighbours_ids_)) return;
  throw Error(ErrorKind::mismatch,
              "ranks are in steps of different gradient syncs. Call each sync's sum in the same "
              "order on every rank.");
}

View Slots::padded(int member) const {
  return rows_.slice(0, rows_of_member_[member].begin, rows_of_member_[member].end);
}

std::vector<Term> Slots::terms(const Range& part) const {
  std::vector<Term> terms;
  for (const int member : plan_.own_host()) {
    std::int64_t index = 0;
    for (const Range& node : plan_.nodes_of(member))
      terms.push_back({node, part_of(slot(member, index++), part)});
  }
  return terms;
}

// The terms lie in the order of the tree, so a row has been read by the time that it is written.
std::vector<Addition> Slots::plan_host_sums(const Range& part) const {
  const std::vector<Term> known = terms(part);
  std::vector<Addition> all;
  std::int64_t row = 0;
  for (const Range& node : host_nodes_) {
    for (const Addition& addition :
         plan_additions(node, known, part_of(rows_.select(0, row++), part)))
      all.push_back(addition);
  }
  return all;
}

}  // namespace lockstep::detail
