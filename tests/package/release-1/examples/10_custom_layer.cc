// A layer of your own, trained by the library's Trainer. The layer never mentions a rank or a
// device, and still gets the same bits on four ranks as on one.
#include "lesson.h"

using namespace lockstep;

/// y = x + gain x^2, with a gain for each feature.
class Bend : public nn::Layer {
 public:
  explicit Bend(std::int64_t features)
      : gain_(add_parameter("gain", {features}, nn::init::constant(0.1F))) {}

  LastingView forward(const ConstView& x, nn::Context& context) const override {
    context.save(x);  // In the context, not in the layer, so several passes can be in flight.
    return context.keep(x + (gain_.value() * x * x));
  }

  LastingView backward(const ConstView& dy, nn::Context& context) const override {
    const ConstView x = context.restore();
    sum(dy * x * x, /*axis=*/0, context.gradient(gain_));
    return context.keep(dy * (1 + (2 * gain_.value() * x)));
  }

 private:
  const nn::Parameter& gain_;
};

/// Returns a hash of the final weights.
std::string train(const Group& group, bool speaks) {
  lesson::Task task(1000, Device::cpu);
  const TensorDataset data(std::move(task.x), std::move(task.y));
  nn::Model model(nn::Sequential(nn::Linear(6, 16), Bend(16), nn::Linear(16, 3)), 0,
                  group.device());
  const nn::CrossEntropy loss;
  nn::AdamW optimizer;
  Trainer trainer(group, model, loss, optimizer, data, {.epochs = 10, .learning_rate = {0.01}});
  trainer.fit();
  const Evaluation result = trainer.evaluate(data);
  if (speaks) std::printf("world size %d: mean loss %.3f\n", group.size(), result.loss);
  return trainer.digest();
}

int main(int argc, char** argv) {
  const auto body = [](Group& world) {
    const std::string together = train(world, world.rank() == 0);
    if (world.rank() != 0) return;
    if (train(world.subgroup({0}), true) != together)
      throw std::runtime_error("the weights differ");
    std::printf("the weights: as in one process, bit for bit\n");
  };
  return run(argc, argv, body, {.world_size = 4});
}
