#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 10: the library's Trainer, with a layer of your own.
The layer never mentions a rank or a device. Training it on four ranks still
gives exactly the same weights as training it on one.
)";

/// y = x + gain x^2, with a gain for each feature.
class Bend : public nn::Layer {
 public:
  explicit Bend(std::int64_t features)
      : gain_(add_parameter("gain", {features}, nn::init::constant(0.1F))) {}

  LastingView forward(const ConstView& x, nn::Context& context) const override {
    // The backward pass needs x. The context keeps it, so one layer can serve several passes.
    context.save(x);
    return context.keep(x + (gain_.value() * x * x));
  }

  /// `dy` is the gradient of the output. Writes that of the gain, and returns that of the input.
  LastingView backward(const ConstView& dy, nn::Context& context) const override {
    const ConstView x = context.restore();
    sum(dy * x * x, /*axis=*/0, context.gradient(gain_));
    return context.keep(dy * (1 + (2 * gain_.value() * x)));
  }

 private:
  const nn::Parameter& gain_;
};

/// Returns a hash of the final weights.
std::string train(const Group& group) {
  lesson::Task task(1000, Device::cpu);
  const TensorDataset data(std::move(task.x), std::move(task.y));
  nn::Model model(nn::Sequential(nn::Linear(6, 16), Bend(16), nn::Linear(16, 3)), 0,
                  group.device());
  const nn::CrossEntropy loss;
  nn::AdamW optimizer;
  Trainer trainer(group, model, loss, optimizer, data, {.epochs = 10, .learning_rate = {0.01}});
  trainer.fit();
  const Evaluation result = trainer.evaluate(data);
  lesson::print_once(group, "world size %d: mean loss %.3f\n", group.size(), result.loss);
  return trainer.digest();
}

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) { lesson::check_digest(world, train(world), train); };
  return run(argc, argv, body, {.world_size = 4});
}
