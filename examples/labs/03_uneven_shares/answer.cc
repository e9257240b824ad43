// Lab 3. README.md in this folder has the task. Grade this file with: ./dev lab 3
#include "labs/03_uneven_shares/lab.h"

std::vector<float> lab::gradient_of_batch(const lockstep::Group& world, const Batch& batch) {
  // Many programs do it like this. It is right only if the ranks divide the batch evenly.
  const std::int64_t share = batch.samples / world.size();
  const std::int64_t begin = world.rank() * share;
  std::vector<float> gradient = batch.mean_gradient(begin, begin + share);
  world.all_reduce(gradient, lockstep::ReduceOp::mean);
  return gradient;
}
