// How many micro-batches share a pass. That changes the speed, and no bit.
#include <algorithm>

#include "base/gpu/runtime.h"
#include "trainers/loop.h"

namespace lockstep {
namespace {

/// How much memory a pass of several micro-batches may take.
std::size_t room_for_a_pass(const nn::Model& model, int busy_ranks) {
  const std::size_t weights = model.weights().elements() * sizeof(float);
  // A longer pass reads the weights and writes their gradient less often, but its values outgrow
  // the CPU's caches. Next to a large model more counts as small, since separate passes need spare
  // gradients to add up.
  if (model.device() == Device::cpu) return std::max<std::size_t>(24 << 20, 2 * weights);

  // A GPU is busy only with long passes. Ranks that share it may all look before any has taken its
  // part. Still to come are the optimiser's state, the rank's gradients, and a master's copy of
  // what others send. Half of the rest is left for evaluation, the kernels' own memory, NCCL and
  // other programs.
  const std::size_t own = gpu_free_bytes() / detail::gpu::sharers();
  const std::size_t to_come = (8 + busy_ranks) * weights;
  return own > to_come ? (own - to_come) / 2 : 0;
}

}  // namespace

int Trainer::Loop::choose_pass_length() const {
  if (!model.takes_many_micro_batches() || !loss.takes_many_micro_batches() ||
      !data.takes_many_micro_batches() || options.sum_order == SumOrder::any)
    return 1;

  const Tensor sample =
      Tensor::zeros(data.input_shape().with_leading(1), {data.input_dtype(), model.device()});
  nn::Context trial;
  model.forward(sample, trial, {.training = true, .step = 0});
  const std::int64_t rows = ((sampler.place_in_epoch(0).size() - 1) / sync->micro_batches()) + 1;
  // The loss and the backward pass add about half as much again.
  std::size_t bytes_each = rows * ((sample.elements() * sizeof(float)) + (trial.bytes() * 3 / 2));
  for (const nn::Parameter* parameter : model.parameters())
    bytes_each += parameter->is_shared() ? parameter->shape().elements() * sizeof(float) : 0;
  const std::size_t room = room_for_a_pass(model, std::min(group.size(), sync->micro_batches()));
  return static_cast<int>(
      std::clamp<std::size_t>(room / (bytes_each + 1), 1, nn::Pass::most_micro_batches));
}

}  // namespace lockstep
