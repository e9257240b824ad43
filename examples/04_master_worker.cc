// A master and two workers. Each worker has a tensor that holds its rank, and the master has zeros.
// The master gathers, sums and broadcasts. The trainer does the same with gradients.
//
// --mistake: the master's list names one tensor three times.
#include <iostream>

#include "lesson.h"

using namespace lockstep;

int main(int argc, char** argv) {
  const bool mistake = lesson::has_flag(argc, argv, "--mistake");
  const auto body = [&](Group& world) {
    lesson::need_ranks(world, 3);
    constexpr int master = 0;
    Tensor x = Tensor::full({2}, world.rank(), world.device());

    if (world.rank() == master) {
      Tensor a = x.clone();
      Tensor b = x.clone();
      Tensor c = x.clone();
      world.gather(x, mistake ? Parts{a, a, a} : Parts{a, b, c}, master);
      std::cout << "the master gathered " << a << ", " << b << " and " << c << '\n';
      x = a + b + c;
    } else {
      world.gather(x, {}, master);
    }
    world.broadcast(x, master);
    std::cout << "rank " << world.rank() << " ends with their sum, " << x << '\n';
  };
  return run(argc, argv, body, {.world_size = 3});
}
