#include <iostream>
#include <thread>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 2: how ranks start, and how they leave.
Four ranks say who they are. Then each adds a tensor to itself, on its GPU if
there is one. To see that work in a trace, set LOCKSTEP_TRACE=trace.json.
)";

int main(int argc, char** argv) {
  const auto flags = lesson::read_flags(
      argc, argv, about, {{"--mistake", "Rank 0 leaves while the others still need the store."}});
  const bool mistake = flags.contains("--mistake");
  const auto body = [&](Group& world, Store& store) {
    std::cout << "I am rank " << world.rank() << " of " << world.size() << '\n';
    if (mistake) {
      if (world.rank() == 0) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      // The ranks count themselves in the store, and the last one speaks.
      if (store.add("late", 1) == world.size() - 1) {
        std::cout << "Rank 0 has left, but the store still answers, since the launcher keeps it.\n"
                     "PyTorch would have lost the store with rank 0, unless torchrun kept it. The\n"
                     "other ranks would have failed with a DistNetworkError.\n";
      }
      return;
    }

    // The launcher starts each rank as a new program and not as a forked copy of itself. So a rank
    // can use CUDA, and a profiler can follow it.
    const Device device = gpu_count() > 0 ? Device::cuda : Device::cpu;
    const TraceRange range("ones + ones");
    const Tensor ones = Tensor::ones({2, 2}, device);
    const Tensor twos = ones + ones;
    std::cout << "rank " << world.rank() << " added ones to ones on " << to_string(device) << ": "
              << twos.reshape({4}) << '\n';
  };
  return run(argc, argv, body, {.world_size = 4, .backend = "gloo"});
}
