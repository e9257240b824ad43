#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 3: a message from one rank to another.
Rank 1 doubles a large tensor of whole numbers and sends it straight to rank 2.
Ranks 0 and 3 have nothing to do. This lesson needs exactly 4 ranks.
)";

constexpr std::int64_t length = 1 << 20;

Tensor doubled(Device device) {
  std::vector<std::int64_t> values(length);
  std::iota(values.begin(), values.end(), std::int64_t{1} << 40);
  for (std::int64_t& value : values) value *= 2;
  return Tensor::of({length}, values).to(device);
}

int main(int argc, char** argv) {
  const auto flags = lesson::read_flags(
      argc, argv, about, {{"--mistake", "Ranks 0 and 3 leave before the message is sent."}});
  const bool mistake = flags.contains("--mistake");
  const auto body = [&](Group& world) {
    lesson::need_ranks(world, 4);
    if (mistake) {
      if (world.rank() == 0 || world.rank() == 3) {
        std::cout << "rank " << world.rank() << " has nothing to do, and leaves\n";
        return;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
    }

    // Only the sender and the receiver take part. The receiver provides the memory, so it must
    // know the message's element type and shape.
    if (world.rank() == 1) world.send(doubled(world.device()), /*to=*/2);
    if (world.rank() == 2) {
      Tensor received = Tensor::empty({length}, {DType::int64, world.device()});
      world.recv(received, /*from=*/1);
      if (!equal(received, doubled(Device::cpu))) throw std::runtime_error("it arrived changed");
      std::cout << "rank 2 got " << length
                << " correct numbers from rank 1: " << received.slice(0, 0, 2) << " and so on\n";
      if (mistake) {
        std::cout
            << "PyTorch would have delivered this on Gloo too. On NCCL it would have failed if\n"
               "the store had left with rank 0, since two ranks need the store to connect.\n";
      }
    }
    if (!mistake) world.barrier();
  };
  return run(argc, argv, body, {.world_size = 4});
}
