#include "labs/06_tensor_parallel/lab.h"

lab::Block lab::cut_block(const lockstep::Group& world, const Block& whole) {
  const auto [begin, end] = lockstep::share_of(whole.w2.shape()[0], world.size(), world.rank());
  return {clone(whole.w1.slice(1, begin, end)), clone(whole.w2.slice(0, begin, end)),
          whole.bias.clone()};
}

lab::Tensor lab::block_forward(const lockstep::Group& world, const Block& shard, const Tensor& x) {
  // Each output is a sum over hidden units, and this rank has the terms of its own units.
  Tensor y = matmul(tanh(matmul(x, shard.w1)), shard.w2);
  world.all_reduce(y);
  return y + shard.bias;  // After the sum, or it would count once for each rank.
}

lab::BlockGradients lab::block_backward(const lockstep::Group& world, const Block& shard,
                                        const Tensor& x, const Tensor& dy) {
  const Tensor hidden = tanh(matmul(x, shard.w1));
  const Tensor slope = matmul(dy, shard.w2.transpose()) * (1 - (hidden * hidden));

  // Every rank's units read x, so its gradient is a sum over the ranks. The weights' gradients are
  // complete as they are, since this rank has seen all the samples.
  Tensor dx = matmul(slope, shard.w1.transpose());
  world.all_reduce(dx);
  return {std::move(dx),
          {matmul(x.transpose(), slope), matmul(hidden.transpose(), dy), sum(dy, 0)}};
}
