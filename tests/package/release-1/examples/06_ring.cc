// An all-reduce made of messages around a ring, timed against gather, sum and broadcast.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>

#include "lesson.h"

using namespace lockstep;

/// Cuts x into a chunk for each rank. In the first lap every chunk goes round and collects its sum;
/// in the second the sums go round. A rank sends 2 (n - 1) / n of x, however large n is.
void ring_all_reduce(const Group& world, const View& x, const View& scratch) {
  const int n = world.size();
  const int next = (world.rank() + 1) % n;
  const int previous = (world.rank() + n - 1) % n;
  const auto chunk = [&](const View& whole, int places_back) {
    const Range range = share_of(x.elements(), n, (world.rank() + (2 * n) - places_back) % n);
    return whole.slice(0, range.begin, range.end);
  };
  for (int step = 0; step < n - 1; ++step) {
    world.send_recv(chunk(x, step), next, chunk(scratch, step + 1), previous);
    chunk(x, step + 1) += chunk(scratch, step + 1);
  }
  for (int step = n - 1; step < 2 * (n - 1); ++step)
    world.send_recv(chunk(x, step), next, chunk(x, step + 1), previous);
}

/// The master takes in n - 1 copies of x, and adds them all by itself.
void gather_sum_broadcast(const Group& world, const View& x, const View& scratch) {
  world.gather(x, scratch, 0);
  if (world.rank() == 0) sum(scratch, 0, x);
  world.broadcast(x, 0);
}

int main(int argc, char** argv) {
  const auto body = [](Group& world) {
    const Tensor everyones = lesson::random({world.size(), 250'000}, 1, world.device());
    Tensor x = clone(everyones.select(0, 0));
    Tensor scratch = everyones.clone();

    const auto time = [&](const char* name, double megabytes,
                          const std::function<void()>& all_reduce) {
      Seconds best = Seconds::max();
      for (int round = 0; round < 5; ++round) {
        copy(everyones.select(0, world.rank()), x);
        world.barrier();
        const auto start = std::chrono::steady_clock::now();
        all_reduce();
        if (world.device() == Device::cuda) wait_for_gpu();
        world.barrier();
        best = std::min<Seconds>(best, std::chrono::steady_clock::now() - start);
      }
      lesson::check(world, name, x, sum(everyones, 0));
      if (world.rank() == 0)
        std::printf("  for 1 MB the busiest rank receives %.1f MB; it took %.2f ms\n", megabytes,
                    1000 * best.count());
    };
    const double n = world.size();
    time("gather, sum, broadcast", n - 1, [&] { gather_sum_broadcast(world, x, scratch); });
    time("the ring", 2 * (n - 1) / n, [&] { ring_all_reduce(world, x, scratch.select(0, 0)); });
  };
  return run(argc, argv, body, {.world_size = 4});
}
