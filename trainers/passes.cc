#include "trainers/passes.h"

#include <algorithm>

namespace lockstep::detail {

// A longer pass reads the weights and writes their gradient less often. But people raise the number
// of micro-batches to save memory, so micro-batches share a pass only while it stays small.
int micro_batches_per_pass(const Trainer& trainer, std::int64_t rows) {
  constexpr std::size_t most_bytes = std::size_t{32} << 20;
  const nn::Model& model = trainer.model();
  if (!model.takes_many_micro_batches() || !trainer.loss().takes_many_micro_batches() ||
      !trainer.data().takes_many_micro_batches() || trainer.options().sum_order == SumOrder::any)
    return 1;

  const Tensor sample = Tensor::zeros(trainer.data().input_shape().with_leading(1), model.device());
  nn::Context context;
  model.forward(sample, context, {.training = true});
  // The backward pass takes about as much again as the forward pass.
  const std::size_t bytes_each = (sample.elements() * sizeof(float)) + (2 * context.bytes());
  return static_cast<int>(std::clamp<std::size_t>(most_bytes / ((bytes_each * rows) + 1), 1,
                                                  nn::Pass::most_micro_batches));
}

}  // namespace lockstep::detail
