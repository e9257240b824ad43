#include <vector>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 12: pipeline parallelism.
Each rank has one stage of the model. Activations go forward from stage to stage,
and their gradients come back. The batch is cut into micro-batches, so that the
stages can work at the same time. The lesson trains the model, and then measures
how long the stages are idle. For that, a sleep stands in for a large stage's work.
)";

constexpr int samples = 96;

nn::Sequential make_stage() { return nn::Sequential(nn::Linear(6, 6), nn::Tanh()); }

/// Runs all forward passes and then all backward passes, and returns this stage's gradient. With
/// `work`, it also sleeps: 0.25 ms for each sample going forward, and twice that going backward.
Tensor run_batch(const Group& world, const nn::Model& stage, const lesson::Task& task,
                 int micro_batches, lesson::PretendWork* work = nullptr) {
  const bool is_first = world.rank() == 0;
  const bool is_last = world.rank() == world.size() - 1;
  const int rows = samples / micro_batches;

  // A backward pass needs the activations of its forward pass. So each micro-batch keeps its input
  // and a context until then.
  Tensor inputs = clone(task.x.reshape({micro_batches, rows, 6}));
  std::vector<nn::Context> contexts(micro_batches);
  std::vector<ConstView> outputs;
  for (int i = 0; i < micro_batches; ++i) {
    if (!is_first) world.recv(inputs.select(0, i), world.rank() - 1);
    outputs.push_back(stage.forward(inputs.select(0, i), contexts[i]));
    if (work != nullptr) work->sleep(0.25 * rows);
    if (!is_last) world.send(outputs[i], world.rank() + 1);
  }

  Tensor total = Tensor::zeros(stage.weights().shape(), stage.device());
  Tensor gradient = total.clone();
  Tensor output_gradient = Tensor::empty({rows, 6}, stage.device());
  for (int i = 0; i < micro_batches; ++i) {
    if (is_last) {
      const ConstView labels = task.y.reshape({micro_batches, rows}).select(0, i);
      output_gradient =
          nn::CrossEntropy().compute(outputs[i], labels, contexts[i]).gradient / samples;
    } else {
      world.recv(output_gradient, world.rank() + 1);
    }
    const ConstView input_gradient =
        stage.backward_to_input(output_gradient, contexts[i], gradient);
    if (work != nullptr) work->sleep(0.5 * rows);
    if (!is_first) world.send(input_gradient, world.rank() - 1);
    total += gradient;  // Still a sum over samples, but over time and not over ranks.
  }
  return total;
}

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {
    // The whole model is here only for the check. Each stage starts with its part of those weights.
    nn::Sequential all_stages;
    for (int rank = 0; rank < world.size(); ++rank) all_stages.add(make_stage());
    nn::Model alone(std::move(all_stages), 0, world.device());
    const Range own = share_of(alone.weights().elements(), world.size(), world.rank());
    nn::Model stage(make_stage(), 0, world.device());
    copy(alone.weights().slice(0, own.begin, own.end), stage.weights());

    const lesson::Task task(samples, world.device());
    for (int step = 0; step < lesson::steps; ++step)
      stage.weights() -= lesson::learning_rate * run_batch(world, stage, task, /*micro_batches=*/4);
    lesson::train_alone(alone, task);
    lesson::check(world, "each stage's weights", stage.weights(),
                  alone.weights().slice(0, own.begin, own.end));

    lesson::print_once(world, "one step on %d stages, with a sleep for the work of each pass:\n",
                       world.size());
    for (const int micro_batches : {1, 4, 12}) {  // Each must divide the number of samples.
      lesson::PretendWork work;
      const double seconds =
          lesson::seconds_for(world, [&] { run_batch(world, stage, task, micro_batches, &work); });
      lesson::print_once(world, "  micro-batches: %2d   time: %3.0f ms   idle: %2.0f%%\n",
                         micro_batches, 1000 * seconds, work.percent_idle(world, seconds));
    }
  };
  return run(argc, argv, body, {.world_size = 3});
}
