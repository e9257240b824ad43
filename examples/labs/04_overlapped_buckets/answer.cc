// Lab 4. README.md in this folder has the task. Grade this file with: ./dev lab 4
#include "labs/04_overlapped_buckets/lab.h"

void lab::backward_and_sum(const lockstep::Group& world, const Network& network,
                           [[maybe_unused]] std::int64_t bucket_size) {
  // This gives the right sum, but nothing is sent until all layers are done.
  const int layers = static_cast<int>(network.layers.size());
  for (int layer = layers - 1; layer >= 0; --layer) network.backward(layer);
  world.all_reduce(network.gradient);
}
