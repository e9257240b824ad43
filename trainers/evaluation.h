// Forward passes over a whole data set. They go in fixed blocks of rows, so that the mean loss has
// the same bits at any world size.
#pragma once

#include <lockstep/trainers/trainer.h>

namespace lockstep::detail {

/// A block's views are on the model's device, and last until the next block.
struct ScoredBlock {
  std::int64_t index;
  ConstView outputs;
  ConstView targets;
  nn::Context& context;
};

std::int64_t blocks_of(const Dataset& data);

void score_blocks(const nn::Model& model, const Dataset& data, const Range& blocks, nn::Pass pass,
                  const std::function<void(const ScoredBlock&)>& use);

/// Calls `use` with the model's outputs and the targets, on the host, for one block after another.
void for_each_output(const nn::Model& model, const Dataset& data,
                     const std::function<void(const Tensor& outputs, const Tensor& targets)>& use);

/// A collective, in which each member scores its share of the blocks.
Evaluation evaluate(const Group& group, const nn::Model& model, const nn::Loss& loss,
                    const Dataset& data, const nn::Pass& pass);

}  // namespace lockstep::detail
