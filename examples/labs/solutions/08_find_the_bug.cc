#include "labs/08_find_the_bug/lab.h"

namespace {

void take_step(const lockstep::Group& world, lab::Weights& weights, lab::Samples batch) {
  lab::Weights gradient = lab::gradient_sum(weights, batch);
  world.all_reduce(gradient);
  lab::descend(weights, gradient);
}

float loss_of_all(const lockstep::Group& world, const lab::Weights& weights, lab::Samples own) {
  float loss = lab::loss_sum(weights, own);
  world.all_reduce(loss);
  return loss;
}

}  // namespace

// Each rank had a seed of its own. Equal steps keep equal weights equal, but never make them so.
lab::Weights lab::job_1(const lockstep::Group& world, Samples own) {
  Weights weights = random_weights(0);
  for (int step = 0; step < 10; ++step) take_step(world, weights, own);
  return weights;
}

// Only rank 0 called the loss's all-reduce. All must call it, even if only one wants the result.
lab::Weights lab::job_2(const lockstep::Group& world, Samples own) {
  Weights weights{};
  for (int step = 0; step < 10; ++step) {
    take_step(world, weights, own);
    const float loss = loss_of_all(world, weights, own);
    if (world.rank() == 0) report(loss);
  }
  return weights;
}

// Each rank clipped its own part. Clipping is not linear, so it must come after the sum.
lab::Weights lab::job_3(const lockstep::Group& world, Samples own) {
  Weights weights{};
  for (int step = 0; step < 10; ++step) {
    Weights gradient = gradient_sum(weights, own);
    world.all_reduce(gradient);
    clip(gradient);
    descend(weights, gradient);
  }
  return weights;
}

// Each rank stopped on its own loss. A decision about the next collective must be one that all
// share.
lab::Weights lab::job_4(const lockstep::Group& world, Samples own) {
  Weights weights{};
  while (loss_of_all(world, weights, own) >= 1) take_step(world, weights, own);
  return weights;
}

// A rank with fewer samples left early. It must stay, and add zeros, until the last rank is done.
lab::Weights lab::job_5(const lockstep::Group& world, Samples own) {
  std::int64_t steps = (std::ssize(own) + 1) / 2;
  world.all_reduce(steps, lockstep::ReduceOp::max);
  Weights weights{};
  for (std::int64_t step = 0; step < steps; ++step) {
    const Samples batch = own.first(std::min<std::size_t>(2, own.size()));
    own = own.subspan(batch.size());
    take_step(world, weights, batch);
  }
  return weights;
}
