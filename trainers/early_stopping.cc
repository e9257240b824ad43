#include "trainers/early_stopping.h"

#include <algorithm>

#include <lockstep/tensor/random.h>

#include "base/errors.h"

namespace lockstep::detail {

void Subset::fetch(std::span<const std::int64_t> indices, const View& inputs,
                   const View& targets) const {
  wanted_.clear();
  for (const std::int64_t index : indices) wanted_.push_back(indices_.at(index));
  all_.fetch(wanted_, inputs, targets);
}

EarlyStopping EarlyStopping::split(const Dataset& data, std::uint64_t seed) {
  if (data.size() < 2)
    bad_input("early stopping needs at least two training samples, to set one aside");
  std::vector<std::int64_t> order(data.size());
  RandomStream{seed, RandomUse::data, 1}.permute(order);  // Stream 0 picked the test rows.
  const auto cut = order.begin() + std::max<std::int64_t>(data.size() / 10, 1);
  return {{data, {cut, order.end()}}, {data, {order.begin(), cut}}};
}

}  // namespace lockstep::detail
