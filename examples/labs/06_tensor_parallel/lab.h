#pragma once

#include <lockstep/comm/comm.h>
#include <lockstep/tensor/ops.h>

namespace lab {

using lockstep::Tensor;

/// The block y = tanh(x w1) w2 + bias, or one rank's shard of it.
struct Block {
  Tensor w1;    ///< [inputs, hidden units]
  Tensor w2;    ///< [hidden units, outputs]
  Tensor bias;  ///< [outputs]
};

/// The gradient of the loss for the block's input, and for the weights that this rank holds.
struct BlockGradients {
  Tensor x;
  Block weights;
};

/// This rank's shard of `whole`. It has the hidden units that `share_of` gives the rank, and all
/// of the bias.
Block cut_block(const lockstep::Group& world, const Block& whole);

/// Every rank passes the same `x`, [samples, inputs], and gets all of y, [samples, outputs].
Tensor block_forward(const lockstep::Group& world, const Block& shard, const Tensor& x);

/// Every rank passes the same `x` and the same `dy`, which is the gradient of the loss for y.
BlockGradients block_backward(const lockstep::Group& world, const Block& shard, const Tensor& x,
                              const Tensor& dy);

}  // namespace lab
