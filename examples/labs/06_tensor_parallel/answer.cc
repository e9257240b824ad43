// Lab 6. README.md in this folder has the task. Grade this file with: ./dev lab 6
//
// These three functions are right for one process. Make them right for a block that is cut up.
#include "labs/06_tensor_parallel/lab.h"

lab::Block lab::cut_block([[maybe_unused]] const lockstep::Group& world, const Block& whole) {
  return {whole.w1.clone(), whole.w2.clone(), whole.bias.clone()};
}

lab::Tensor lab::block_forward([[maybe_unused]] const lockstep::Group& world, const Block& shard,
                               const Tensor& x) {
  const Tensor hidden = tanh(matmul(x, shard.w1));
  return matmul(hidden, shard.w2) + shard.bias;
}

lab::BlockGradients lab::block_backward([[maybe_unused]] const lockstep::Group& world,
                                        const Block& shard, const Tensor& x, const Tensor& dy) {
  const Tensor hidden = tanh(matmul(x, shard.w1));
  const Tensor slope = matmul(dy, shard.w2.transpose()) * (1 - (hidden * hidden));  // For x w1.
  return {.x = matmul(slope, shard.w1.transpose()),
          .weights = {.w1 = matmul(x.transpose(), slope),
                      .w2 = matmul(hidden.transpose(), dy),
                      .bias = sum(dy, 0)}};
}
