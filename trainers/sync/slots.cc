#include "trainers/sync/slots.h"

#include <algorithm>

#include <fmt/format.h>

#include <lockstep/tensor/ops.h>

#include "base/os/local_socket.h"
#include "base/os/process.h"

namespace lockstep::detail {

/// A collective. Gives all members one piece of memory that starts as zeros. If the system refuses
/// any of them, as under `ulimit -f`, none gets it, and they must send their gradients.
void Slots::share(const SyncPlan& plan, std::size_t bytes) {
  const Group& group = plan.group;
  const std::string options = fingerprint(
      fmt::format("{} {} {} {}", plan.strategy, plan.length, plan.extras, plan.micro_batches));
  std::vector<std::string> everyones(group.size(), options + random_token());
  group.all_gather(std::string(everyones.front()), everyones);
  // Members that differ in their options will be told so by the first collective that sends.
  if (!std::ranges::all_of(everyones, [&](const auto& one) { return one.starts_with(options); }))
    return;
  id_ = static_cast<std::int64_t>(std::stoull(fingerprint(everyones.front()), nullptr, 16));
  everyones_ids_.assign(group.size(), id_);

  int refusals = 0;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const std::system_error&) {
      refusals = 1;
    }
  };
  Descriptor memory;
  std::shared_ptr<void> mapping;
  if (group.rank() == 0) attempt([&] { memory = make_shared_memory(bytes); });
  attempt([&] {
    hand_over(memory, group.rank() == 0, "lockstep-" + everyones.front(), [&] { group.barrier(); });
    mapping = map_shared_memory(memory, bytes);
  });
  group.all_reduce(refusals);
  if (refusals == 0) mapping_ = mapping;
}

void Slots::wait_for_all() {
  group_.all_gather(id_, everyones_ids_);
  check_ids();
}

void Slots::root_waits_for_all(int root) {
  group_.gatherv(id_, everyones_ids_, root);
  check_ids();
}

void Slots::all_wait_for(int root) {
  group_.broadcast(everyones_ids_[root], root);
  check_ids();
}

void Slots::check_ids() const {
  if (std::ranges::count(everyones_ids_, id_) == group_.size()) return;
  throw Error(ErrorKind::mismatch,
              "ranks are in steps of different gradient syncs. Call each sync's sum in the same "
              "order on every rank.");
}

Slots::Slots(const SyncPlan& plan)
    : group_(plan.group), length_(plan.whole().end), rows_(plan.group.size()) {
  const int size = plan.group.size();
  const int rank = plan.group.rank();
  // Whole blocks, so that every slot is aligned alike.
  const std::int64_t padded_length = size * slice_length(plan.whole(), size);
  std::vector<std::int64_t> starts{0};
  for (int member = 0; member < size; ++member)
    starts.push_back(starts.back() + std::max<std::int64_t>(std::ssize(plan.nodes_of(member)), 1));

  const Shape shape{starts.back() + 1, padded_length};
  if (size > 1 && length_ > 0 && plan.group.backend() == "shm" && plan.device == Device::cpu &&
      plan.order == SumOrder::fixed)
    share(plan, shape.elements() * sizeof(float));
  if (mapping_) {
    const View all(mapping_.get(), DType::float32, Layout(shape));
    for (int member = 0; member < size; ++member)
      rows_[member] = all.slice(0, starts[member], starts[member + 1]);
    total_ = all.select(0, starts.back()).slice(0, 0, length_);
  } else {
    own_ = Tensor::zeros({starts[rank + 1] - starts[rank], padded_length}, plan.device);
    rows_[rank] = own_;
    total_ = slot(rank, 0);
  }
}

}  // namespace lockstep::detail
