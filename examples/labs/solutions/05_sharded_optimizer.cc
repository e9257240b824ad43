#include "labs/05_sharded_optimizer/lab.h"

void lab::optimizer_step(const lockstep::Group& world, std::span<float> weights,
                         std::span<const float> gradient, std::vector<float>& velocity) {
  const auto shard_of = [&](int rank) {
    return lockstep::share_of(std::ssize(weights), world.size(), rank);
  };
  std::vector<std::int64_t> lengths(world.size());
  for (int rank = 0; rank < world.size(); ++rank) lengths[rank] = shard_of(rank).size();
  const lockstep::Range own = shard_of(world.rank());

  std::vector<float> sum(own.size());
  world.reduce_scatterv(lockstep::ConstParts::cut(gradient, lengths), sum);

  const std::span<float> shard = weights.subspan(own.begin, own.size());
  velocity.resize(shard.size());
  for (std::size_t i = 0; i < shard.size(); ++i) {
    velocity[i] = (momentum * velocity[i]) + sum[i];
    shard[i] -= learning_rate * velocity[i];
  }

  world.all_gatherv(shard, lockstep::Parts::cut(weights, lengths));
}
