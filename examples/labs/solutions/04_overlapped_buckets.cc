#include "labs/04_overlapped_buckets/lab.h"

void lab::backward_and_sum(const lockstep::Group& world, const Network& network,
                           std::int64_t bucket_size) {
  std::vector<lockstep::Pending> in_flight;
  // The layers are done from the last to the first, so a bucket grows toward the front.
  std::int64_t bucket_end = std::ssize(network.gradient);
  for (int layer = static_cast<int>(network.layers.size()) - 1; layer >= 0; --layer) {
    network.backward(layer);
    const std::int64_t begin = network.layers[layer].begin;
    if (bucket_end - begin >= bucket_size || layer == 0) {
      in_flight.push_back(
          world.all_reduce_async(network.gradient.subspan(begin, bucket_end - begin)));
      bucket_end = begin;
    }
  }
  for (const lockstep::Pending& sum : in_flight) sum.wait();
}
