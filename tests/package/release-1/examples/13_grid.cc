// Data and tensor parallelism together, on a grid of 2x2 ranks. The two ranks of a row share one
// copy of the model. The two of a column have the same half of it, and different samples.
#include "lesson.h"

using namespace lockstep;

int main(int argc, char** argv) {
  const auto body = [](Group& world) {
    lesson::need_ranks(world, 4);
    const Group row = world.split(/*color=*/world.rank() / 2);
    const Group column = world.split(/*color=*/world.rank() % 2);
    const Range units = share_of(16, row.size(), row.rank());
    const Range samples = share_of(101, column.size(), column.rank());
    std::printf("rank %d has hidden units %ld to %ld, and samples %ld to %ld\n", world.rank(),
                units.begin, units.end - 1, samples.begin, samples.end - 1);

    nn::Model model(nn::Sequential(nn::ColumnParallelLinear(row, 6, 16), nn::Tanh(),
                                   nn::RowParallelLinear(row, 16, 3)),
                    0, world.device());
    const lesson::Task task(101, world.device());
    Tensor gradient = Tensor::empty(model.weights().shape(), world.device());
    for (int step = 0; step < lesson::steps; ++step) {
      lesson::gradient_of(model, task, samples, gradient);  // Activations are summed along the row,
      column.all_reduce(gradient);                          // and gradients down the column.
      model.weights() -= lesson::learning_rate * gradient;
    }

    nn::Model alone(nn::Sequential(nn::Linear(6, 16), nn::Tanh(), nn::Linear(16, 3)), 0,
                    world.device());
    lesson::train_alone(alone, task);
    nn::Context context;
    nn::Context other_context;
    lesson::check(world, "the trained model's outputs", model.forward(task.x, context),
                  alone.forward(task.x, other_context));
  };
  return run(argc, argv, body, {.world_size = 4});
}
