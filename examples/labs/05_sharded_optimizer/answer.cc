// Lab 5. README.md in this folder has the task. Grade this file with: ./dev lab 5
#include "labs/05_sharded_optimizer/lab.h"

void lab::optimizer_step(const lockstep::Group& world, std::span<float> weights,
                         std::span<const float> gradient, std::vector<float>& velocity) {
  // This gives the right weights, but every rank keeps all the velocity and does all the work.
  std::vector<float> sum(gradient.begin(), gradient.end());
  world.all_reduce(sum);
  velocity.resize(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    velocity[i] = (momentum * velocity[i]) + sum[i];
    weights[i] -= learning_rate * velocity[i];
  }
}
