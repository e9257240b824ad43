#include "trainers/passes.h"

#include <algorithm>

namespace lockstep::detail {

// A longer pass reads the weights and writes their gradient less often. But its values then outgrow
// the caches, and people raise the number of micro-batches to save memory. So micro-batches share a
// pass only while it stays small. Next to a large model more counts as small, since separate passes
// need spare gradients to add up.
int micro_batches_per_pass(const Trainer& trainer, std::int64_t rows) {
  const nn::Model& model = trainer.model();
  const Dataset& data = trainer.data();
  if (!model.takes_many_micro_batches() || !trainer.loss().takes_many_micro_batches() ||
      !data.takes_many_micro_batches() || trainer.options().sum_order == SumOrder::any)
    return 1;

  const Tensor sample =
      Tensor::zeros(data.input_shape().with_leading(1), {data.input_dtype(), model.device()});
  nn::Context context;
  model.forward(sample, context, {.training = true});
  // The loss and the backward pass add about half as much again.
  std::size_t bytes_each = rows * ((sample.elements() * sizeof(float)) + (context.bytes() * 3 / 2));
  for (const nn::Parameter* parameter : model.parameters())
    bytes_each += parameter->is_shared() ? parameter->shape().elements() * sizeof(float) : 0;
  const std::size_t most_bytes =
      std::max<std::size_t>(24 << 20, 2 * model.weights().elements() * sizeof(float));
  return static_cast<int>(
      std::clamp<std::size_t>(most_bytes / (bytes_each + 1), 1, nn::Pass::most_micro_batches));
}

}  // namespace lockstep::detail
