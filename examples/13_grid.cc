#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 13: data parallelism and tensor parallelism together.
Four ranks form a grid of 2 by 2. The two ranks of a row each hold half of the
model. The two ranks of a column hold the same half, and have different samples.
This lesson needs exactly 4 ranks.
)";

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {
    lesson::need_ranks(world, 4);
    const Group row = world.split(/*color=*/world.rank() / 2);
    const Group column = world.split(/*color=*/world.rank() % 2);
    const Range units = share_of(16, row.size(), row.rank());
    const Range samples = share_of(101, column.size(), column.rank());
    lesson::print_each(world, "rank %d has hidden units %ld to %ld, and samples %ld to %ld\n",
                       world.rank(), units.begin, units.end - 1, samples.begin, samples.end - 1);

    nn::Model model(nn::Sequential(nn::ColumnParallelLinear(row, 6, 16), nn::Tanh(),
                                   nn::RowParallelLinear(row, 16, 3)),
                    0, world.device());
    const lesson::Task task(101, world.device());
    Tensor gradient = Tensor::empty(model.weights().shape(), world.device());
    for (int step = 0; step < lesson::steps; ++step) {
      lesson::gradient_of(model, task, samples, gradient);  // Sums the outputs along the row.
      column.all_reduce(gradient);                          // Sums the gradients down the column.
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
