// Lab 8. README.md in this folder has the task. Grade this file with: ./dev lab 8
//
// lab.h says what each job should do. Each works on one rank, and has one bug that shows on more.
#include "labs/08_find_the_bug/lab.h"

lab::Weights lab::job_1(const lockstep::Group& world, Samples own) {
  Weights weights = random_weights(world.rank());
  for (int step = 0; step < 10; ++step) {
    Weights gradient = gradient_sum(weights, own);
    world.all_reduce(gradient);
    descend(weights, gradient);
  }
  return weights;
}

lab::Weights lab::job_2(const lockstep::Group& world, Samples own) {
  Weights weights{};
  for (int step = 0; step < 10; ++step) {
    Weights gradient = gradient_sum(weights, own);
    world.all_reduce(gradient);
    descend(weights, gradient);
    if (world.rank() == 0) {
      float loss = loss_sum(weights, own);
      world.all_reduce(loss);
      report(loss);
    }
  }
  return weights;
}

lab::Weights lab::job_3(const lockstep::Group& world, Samples own) {
  Weights weights{};
  for (int step = 0; step < 10; ++step) {
    Weights gradient = gradient_sum(weights, own);
    clip(gradient);
    world.all_reduce(gradient);
    descend(weights, gradient);
  }
  return weights;
}

lab::Weights lab::job_4(const lockstep::Group& world, Samples own) {
  Weights weights{};
  while (loss_sum(weights, own) >= 1) {
    Weights gradient = gradient_sum(weights, own);
    world.all_reduce(gradient);
    descend(weights, gradient);
  }
  return weights;
}

lab::Weights lab::job_5(const lockstep::Group& world, Samples own) {
  Weights weights{};
  while (!own.empty()) {
    const Samples batch = own.first(std::min<std::size_t>(2, own.size()));
    own = own.subspan(batch.size());
    Weights gradient = gradient_sum(weights, batch);
    world.all_reduce(gradient);
    descend(weights, gradient);
  }
  return weights;
}
