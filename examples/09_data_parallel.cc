#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 9: data parallelism, written by hand.
Every rank has a whole neural network and a share of 101 samples. The ranks sum
their gradients in each step, and so end with the weights of one process.
)";

constexpr int samples = 101;

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {
    const auto make_model = [&] {  // One seed, so every rank starts with the same weights.
      return nn::Model(nn::Sequential(nn::Linear(6, 16), nn::Tanh(), nn::Linear(16, 3)), 0,
                       world.device());
    };
    nn::Model model = make_model();
    const lesson::Task task(samples, world.device());
    const Range own = share_of(samples, world.size(), world.rank());
    const ConstView x = task.x.slice(0, own.begin, own.end);
    const ConstView y = task.y.slice(0, own.begin, own.end);
    Tensor gradient = Tensor::empty(model.weights().shape(), world.device());
    nn::Context context;  // Holds what the forward pass saves for the backward pass.
    lesson::print_each(world, "rank %d has %ld samples\n", world.rank(), own.size());

    for (int step = 1; step <= lesson::steps; ++step) {
      const ConstView scores = model.forward(x, context);
      const auto [losses, score_gradient] = nn::CrossEntropy().compute(scores, y, context);
      score_gradient /= samples;  // The loss is a mean over all samples, not only this rank's.
      model.backward(score_gradient, context, gradient);
      world.all_reduce(gradient);  // The only line of the step that one process would not have.
      model.weights() -= lesson::learning_rate * gradient;

      float loss = sum(losses) / samples;
      world.reduce(loss, 0);
      if (step == 1 || step % 25 == 0)
        lesson::print_once(world, "step %d: mean loss %.3f\n", step, loss);
    }

    nn::Model alone = make_model();
    lesson::train_alone(alone, task);
    lesson::check(world, "the weights", model.weights(), alone.weights());
  };
  return run(argc, argv, body, {.world_size = 4});
}
