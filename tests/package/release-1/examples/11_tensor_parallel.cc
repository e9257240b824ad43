// Tensor parallelism: every rank has all the samples, and a share of each layer. The first Linear
// is cut by its outputs and the second by its inputs, so the hidden units never travel, and a
// forward pass costs one all-reduce.
#include "lesson.h"

using namespace lockstep;

int main(int argc, char** argv) {
  const auto body = [](Group& world) {
    nn::Model model(nn::Sequential(nn::ColumnParallelLinear(world, 6, 16), nn::Tanh(),
                                   nn::RowParallelLinear(world, 16, 3)),
                    0, world.device());
    const Range own = share_of(16, world.size(), world.rank());
    std::printf("rank %d has hidden units %ld to %ld, and so %ld weights\n", world.rank(),
                own.begin, own.end - 1, model.weights().elements());

    // The loop of a single process. No gradient is synced, since each rank has weights of its own.
    const lesson::Task task(101, world.device());
    lesson::train_alone(model, task);

    nn::Model alone(nn::Sequential(nn::Linear(6, 16), nn::Tanh(), nn::Linear(16, 3)), 0,
                    world.device());
    lesson::train_alone(alone, task);
    lesson::check(world, "the rows of 0.weight", model.parameter("0.weight").value(),
                  alone.parameter("0.weight").value().slice(0, own.begin, own.end));
    lesson::check(world, "the columns of 2.weight", model.parameter("2.weight").value(),
                  alone.parameter("2.weight").value().slice(1, own.begin, own.end));
  };
  return run(argc, argv, body, {.world_size = 4});
}
