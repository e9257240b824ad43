// Data parallelism by hand: every rank has the whole model and a share of the samples.
#include "lesson.h"

using namespace lockstep;

int main(int argc, char** argv) {
  const auto body = [](Group& world) {
    const auto make_model = [&] {  // One seed, so every rank starts with the same weights.
      return nn::Model(nn::Sequential(nn::Linear(6, 16), nn::Tanh(), nn::Linear(16, 3)), 0,
                       world.device());
    };
    nn::Model model = make_model();
    const lesson::Task task(101, world.device());
    const Range own = share_of(101, world.size(), world.rank());
    const ConstView x = task.x.slice(0, own.begin, own.end);
    const ConstView y = task.y.slice(0, own.begin, own.end);
    Tensor gradient = Tensor::empty(model.weights().shape(), world.device());
    nn::Context context;

    for (int step = 1; step <= lesson::steps; ++step) {
      const auto [losses, slope] =
          nn::CrossEntropy().compute(model.forward(x, context), y, context);
      slope /= 101;  // By all the samples. A mean of the ranks' means is wrong for uneven shares.
      model.backward(slope, context, gradient);
      world.all_reduce(gradient);
      model.weights() -= lesson::learning_rate * gradient;

      float loss = sum(losses) / 101;
      world.reduce(loss, 0);
      if (world.rank() == 0 && step % 25 == 0) std::printf("step %d: mean loss %.3f\n", step, loss);
    }

    nn::Model alone = make_model();
    lesson::train_alone(alone, task);
    lesson::check(world, "the weights", model.weights(), alone.weights());
  };
  return run(argc, argv, body, {.world_size = 4});
}
