#include <csignal>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 14: a run that survives being killed.
The run saves checkpoints in the folder lesson-14. Kill it, start it again on
another number of ranks, and it ends with the same weights as a run that was
never stopped. Remove the folder to start from the beginning.
)";

/// Passes its input on. If it is `armed`, it kills its rank in the middle of the second epoch.
class PowerCut : public nn::Layer {
 public:
  explicit PowerCut(bool armed) : armed_(armed) {}

  LastingView forward(const ConstView& x, nn::Context& context) const override {
    // Steps count from 0 here, so this is the 18th.
    if (armed_ && context.pass().training && context.pass().step == 17) std::raise(SIGKILL);
    return x;
  }

  LastingView backward(const ConstView& dy, nn::Context& /*context*/) const override { return dy; }

 private:
  bool armed_;
};

/// Returns a hash of the final weights. With no folder, it saves no checkpoints.
std::string train(const Group& group, const char* folder, bool dies) {
  lesson::Task task(1000, Device::cpu);
  const TensorDataset data(std::move(task.x), std::move(task.y));
  nn::Model model(nn::Sequential(nn::Linear(6, 16), PowerCut(dies), nn::LayerNorm(16), nn::Tanh(),
                                 nn::Linear(16, 3)),
                  0, group.device());
  const nn::CrossEntropy loss;
  nn::AdamW optimizer;
  // As in a large job, each rank keeps only a part of the optimiser's averages.
  Trainer trainer(group, model, loss, optimizer, data,
                  {.batch_size = 100, .epochs = 3, .learning_rate = {0.01}, .sync = "sharded"});
  if (folder == nullptr) {
    trainer.fit();
    return trainer.digest();
  }
  TrainingRun run(group, {.folder = folder, .resume = true, .checkpoint_every = 5});
  return run.fit(trainer).digest;
}

int main(int argc, char** argv) {
  const auto flags =
      lesson::read_flags(argc, argv, about, {{"--kill", "Kill the last rank in step 18."}});
  const bool kill = flags.contains("--kill");
  const auto body = [&](Group& world) {
    const std::string resumed = train(world, "lesson-14", kill && world.rank() == world.size() - 1);
    if (world.rank() != 0) return;
    if (train(world.subgroup({0}), nullptr, false) != resumed)
      throw std::runtime_error("the weights differ");
    std::printf("checked the weights: they equal those of an unbroken run, bit for bit\n");
  };
  return run(argc, argv, body, {.world_size = 4});
}
