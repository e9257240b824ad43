// Pipeline parallelism: each rank has one stage of the model. Activations go forward and their
// gradients come back. The batch is cut into micro-batches, so that stages work at the same time.
#include <vector>

#include "lesson.h"

using namespace lockstep;

constexpr int micro_batches = 4;
constexpr std::int64_t rows = 25;  // In each.

nn::Sequential make_stage() { return nn::Sequential(nn::Linear(6, 6), nn::Tanh()); }

/// All forward passes, and then all backward passes, as in GPipe. Returns the stage's gradient.
Tensor run_batch(const Group& world, const nn::Model& stage, const lesson::Task& task) {
  const bool is_first = world.rank() == 0;
  const bool is_last = world.rank() == world.size() - 1;
  // A micro-batch keeps its input, and a context, until its backward pass.
  Tensor inputs = clone(task.x.reshape({micro_batches, rows, 6}));
  std::vector<nn::Context> contexts(micro_batches);
  std::vector<ConstView> outputs;
  for (int i = 0; i < micro_batches; ++i) {
    if (!is_first) world.recv(inputs.select(0, i), world.rank() - 1);
    outputs.push_back(stage.forward(inputs.select(0, i), contexts[i]));
    if (!is_last) world.send(outputs[i], world.rank() + 1);
  }

  Tensor total = Tensor::zeros(stage.weights().shape(), stage.device());
  Tensor gradient = total.clone();
  Tensor slope = Tensor::empty({rows, 6}, stage.device());
  for (int i = 0; i < micro_batches; ++i) {
    if (is_last) {
      const ConstView labels = task.y.reshape({micro_batches, rows}).select(0, i);
      slope = nn::CrossEntropy().compute(outputs[i], labels, contexts[i]).gradient /
              (micro_batches * rows);
    } else {
      world.recv(slope, world.rank() + 1);
    }
    const ConstView input_slope = stage.backward_to_input(slope, contexts[i], gradient);
    if (!is_first) world.send(input_slope, world.rank() - 1);
    total += gradient;
  }
  return total;
}

int main(int argc, char** argv) {
  const auto body = [](Group& world) {
    nn::Sequential all_stages;
    for (int rank = 0; rank < world.size(); ++rank) all_stages.add(make_stage());
    nn::Model alone(std::move(all_stages), 0, world.device());
    const Range own = share_of(alone.weights().elements(), world.size(), world.rank());
    nn::Model stage(make_stage(), 0, world.device());
    copy(alone.weights().slice(0, own.begin, own.end), stage.weights());

    const int slots = micro_batches + world.size() - 1;
    if (world.rank() == 0) {
      std::printf(
          "%d stages pass on %d micro-batches in %d slots, so each idles for %d%% of a step\n",
          world.size(), micro_batches, slots, 100 * (slots - micro_batches) / slots);
    }
    const lesson::Task task(micro_batches * rows, world.device());
    for (int step = 0; step < lesson::steps; ++step)
      stage.weights() -= lesson::learning_rate * run_batch(world, stage, task);

    lesson::train_alone(alone, task);
    lesson::check(world, "each stage's weights", stage.weights(),
                  alone.weights().slice(0, own.begin, own.end));
  };
  return run(argc, argv, body, {.world_size = 3});
}
