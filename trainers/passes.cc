#include "trainers/passes.h"

#include <algorithm>

#include "base/gpu/runtime.h"

namespace lockstep::detail {
namespace {

/// How much memory a pass of several micro-batches may take.
std::size_t room_for_a_pass(const Trainer& trainer, int ranks) {
  const std::size_t weights = trainer.model().weights().elements() * sizeof(float);
  // A longer pass reads the weights and writes their gradient less often, but its values outgrow
  // the CPU's caches. Next to a large model more counts as small, since separate passes need spare
  // gradients to add up.
  if (trainer.model().device() == Device::cpu) return std::max<std::size_t>(24 << 20, 2 * weights);

  // A GPU is busy only with long passes. Ranks that share it may all look before any has taken its
  // part. Still to come are the optimiser's state, the rank's gradients, and a master's copy of
  // what others send. Half of the rest is left for evaluation, the kernels' own memory, NCCL and
  // other programs.
  const std::size_t own = gpu_free_bytes() / gpu::sharers();
  const std::size_t to_come = (8 + std::min(ranks, trainer.sync().micro_batches())) * weights;
  return own > to_come ? (own - to_come) / 2 : 0;
}

}  // namespace

int micro_batches_per_pass(const Trainer& trainer, std::int64_t rows, int ranks) {
  const nn::Model& model = trainer.model();
  const Dataset& data = trainer.data();
  if (!model.takes_many_micro_batches() || !trainer.loss().takes_many_micro_batches() ||
      !data.takes_many_micro_batches() || trainer.options().sum_order == SumOrder::any)
    return 1;

  const Tensor sample =
      Tensor::zeros(data.input_shape().with_leading(1), {data.input_dtype(), model.device()});
  nn::Context context;
  model.forward(sample, context, {.training = true, .step = 0});
  // The loss and the backward pass add about half as much again.
  std::size_t bytes_each = rows * ((sample.elements() * sizeof(float)) + (context.bytes() * 3 / 2));
  for (const nn::Parameter* parameter : model.parameters())
    bytes_each += parameter->is_shared() ? parameter->shape().elements() * sizeof(float) : 0;
  return static_cast<int>(std::clamp<std::size_t>(
      room_for_a_pass(trainer, ranks) / (bytes_each + 1), 1, nn::Pass::most_micro_batches));
}

}  // namespace lockstep::detail
