// cheat: after backward(5) the bucket had 80 floats, so it was full
// forgets_last: layer 1 still has each rank's own gradient
// too_early: was sent before backward(4) wrote it
// resends: layer 6 was summed more than once
// every_layer: when the bucket had 10 floats
// blocks: Use all_reduce_async
// waits_at_once: rank 0 stopped to wait for a sum
// reads_early: Leave a bucket alone until wait()
// leaves_one_behind: the bucket had 100 floats, but you started all_reduce
// first_layer_first: backward(0) came out of turn
#include <algorithm>
#include <deque>

#include "labs/04_overlapped_buckets/lab.h"
#include "tests/labs/attempt.h"
#include "tests/support/races.h"

namespace {

/// Sums a copy of each bucket, and takes that sum to be done after the next layer's pass.
void read_early(const lockstep::Group& world, const lab::Network& network, std::int64_t size) {
  std::deque<std::vector<float>> copies;
  std::vector<lockstep::Pending> in_flight;
  auto end = network.gradient.end();
  const auto copy_back = [&] {
    std::ranges::transform(copies.back(), end, lockstep::testing::peek<float>);
  };
  for (int layer = static_cast<int>(network.layers.size()) - 1; layer >= 0; --layer) {
    network.backward(layer);
    if (!copies.empty()) copy_back();
    const auto begin = network.gradient.begin() + network.layers[layer].begin;
    if (end - begin < size && layer > 0) continue;
    in_flight.push_back(world.all_reduce_async(copies.emplace_back(begin, end)));
    end = begin;
  }
  in_flight.back().wait();
  copy_back();
}

}  // namespace

void lab::backward_and_sum(const lockstep::Group& world, const Network& network,
                           std::int64_t bucket_size) {
  if (attempt("reads_early")) return read_early(world, network, bucket_size);
  if (attempt("cheat")) bucket_size = 100;
  if (attempt("every_layer")) bucket_size = 1;
  if (attempt("first_layer_first")) network.backward(0);
  std::vector<lockstep::Pending> in_flight;
  std::int64_t end = std::ssize(network.gradient);
  std::int64_t behind = 0;
  for (int layer = static_cast<int>(network.layers.size()) - 1; layer >= 0; --layer) {
    if (!attempt("too_early")) network.backward(layer);
    const std::int64_t begin = network.layers[layer].begin;
    if (end - begin >= bucket_size || (layer == 0 && !attempt("forgets_last"))) {
      const std::int64_t last = end + behind;
      behind = attempt("leaves_one_behind") && layer > 0 ? 1 : 0;
      const std::span<float> bucket = network.gradient.first(last).subspan(begin + behind);
      if (attempt("blocks"))
        world.all_reduce(bucket);
      else
        in_flight.push_back(world.all_reduce_async(bucket));
      if (attempt("waits_at_once")) in_flight.clear();
      if (!attempt("resends")) end = begin;
    }
    if (attempt("too_early")) network.backward(layer);
  }
  for (const lockstep::Pending& sum : in_flight) sum.wait();
}
