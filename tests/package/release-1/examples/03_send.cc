// Rank 1 doubles a large int64 tensor and sends it straight to rank 2. Ranks 0 and 3 have nothing
// to do.
//
// --mistake: they leave before the message sets off, instead of waiting at a barrier.
#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

#include "lesson.h"

using namespace lockstep;

constexpr std::int64_t length = 1 << 20;

Tensor doubled(Device device) {
  std::vector<std::int64_t> values(length);
  std::iota(values.begin(), values.end(), std::int64_t{1} << 40);
  for (std::int64_t& value : values) value *= 2;
  return Tensor::of({length}, values).to(device);
}

int main(int argc, char** argv) {
  const bool mistake = lesson::has_flag(argc, argv, "--mistake");
  const auto body = [&](Group& world) {
    lesson::need_ranks(world, 4);
    if (mistake) {
      if (world.rank() == 0 || world.rank() == 3) {
        std::cout << "rank " << world.rank() << " has nothing to do, and leaves\n";
        return;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
    }

    // A message involves its two ranks alone. The receiver must know its dtype and shape.
    if (world.rank() == 1) world.send(doubled(world.device()), /*to=*/2);
    if (world.rank() == 2) {
      Tensor received = Tensor::empty({length}, {DType::int64, world.device()});
      world.recv(received, /*from=*/1);
      if (!equal(received, doubled(Device::cpu))) throw std::runtime_error("it arrived changed");
      std::cout << "rank 2 got " << length
                << " numbers from rank 1, all right: " << received.slice(0, 0, 2) << " and so on\n";
    }
    if (!mistake) world.barrier();
  };
  return run(argc, argv, body, {.world_size = 4});
}
