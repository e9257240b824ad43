// Four ranks start and say who they are. Then, still on Gloo, each adds a tensor to itself on its
// GPU, if there is one. To see that work, set LOCKSTEP_TRACE=trace.json, or run it under nsys.
//
// --mistake: rank 0 is done and gone while the others still need the store.
#include <iostream>
#include <thread>

#include "lesson.h"

using namespace lockstep;

int main(int argc, char** argv) {
  const bool mistake = lesson::has_flag(argc, argv, "--mistake");
  const auto body = [&](Group& world, Store& store) {
    std::cout << "I am rank " << world.rank() << " of " << world.size() << '\n';
    if (mistake) {
      if (world.rank() == 0) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      if (store.add("late", 1) == world.size() - 1)
        std::cout
            << "Rank 0 left long ago. The store lives in the launcher, so it still answers.\n";
      return;
    }

    // A rank is a program started afresh, not a fork, so it may use CUDA and a profiler follows it.
    const Device device = gpu_count() > 0 ? Device::cuda : Device::cpu;
    const TraceRange range("ones + ones");
    const Tensor ones = Tensor::ones({2, 2}, device);
    const Tensor twos = ones + ones;
    std::cout << "rank " << world.rank() << " added ones to ones on " << to_string(device) << ": "
              << twos.reshape({4}) << '\n';
  };
  return run(argc, argv, body, {.world_size = 4, .backend = "gloo"});
}
