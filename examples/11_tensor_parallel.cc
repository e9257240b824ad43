#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 11: tensor parallelism.
Every rank has all the samples, but only a part of each layer. The first layer is
cut by its outputs and the second by its inputs, so each rank keeps its own hidden
units to itself, and a step needs only one all-reduce.
)";

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {
    nn::Model model(nn::Sequential(nn::ColumnParallelLinear(world, 6, 16), nn::Tanh(),
                                   nn::RowParallelLinear(world, 16, 3)),
                    0, world.device());
    const Range own = share_of(16, world.size(), world.rank());
    lesson::print_each(world, "rank %d has hidden units %ld to %ld, and so %ld weights\n",
                       world.rank(), own.begin, own.end - 1, model.weights().elements());

    // This is the loop of a single process. The ranks do not sum their gradients, since each has
    // different weights and sees every sample. The second layer makes the only call.
    const lesson::Task task(101, world.device());
    const CallLog log(world);
    lesson::train_alone(model, task);
    lesson::print_once(world, "%d steps made %zu calls, such as %s\n", lesson::steps,
                       log.calls().size(), log.calls().front().description.c_str());

    nn::Model alone(nn::Sequential(nn::Linear(6, 16), nn::Tanh(), nn::Linear(16, 3)), 0,
                    world.device());
    lesson::train_alone(alone, task);
    lesson::check(world, "the first layer's rows", model.parameter("0.weight").value(),
                  alone.parameter("0.weight").value().slice(0, own.begin, own.end));
    lesson::check(world, "the second layer's columns", model.parameter("2.weight").value(),
                  alone.parameter("2.weight").value().slice(1, own.begin, own.end));
  };
  return run(argc, argv, body, {.world_size = 4});
}
