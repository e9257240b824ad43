#include "labs/03_uneven_shares/lab.h"

std::vector<float> lab::gradient_of_batch(const lockstep::Group& world, const Batch& batch) {
  const lockstep::Range own = lockstep::share_of(batch.samples, world.size(), world.rank());

  // A rank with no samples adds zeros. It cannot skip the all-reduce, since the others wait for
  // it, and it cannot multiply its mean by 0, since 0 times NaN is NaN.
  std::vector<float> gradient(batch.parameters, 0.0F);
  if (own.size() > 0) gradient = batch.mean_gradient(own.begin, own.end);

  const float weight = static_cast<float>(own.size()) / static_cast<float>(batch.samples);
  for (float& element : gradient) element *= weight;
  world.all_reduce(gradient);
  return gradient;
}
