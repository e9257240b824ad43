#include <iostream>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 4: the simplest way to give every rank a sum.
Each rank has a tensor that holds its rank number. Rank 0, the master, gathers
the tensors, adds them and broadcasts the sum. This lesson needs exactly 3 ranks.
)";

int main(int argc, char** argv) {
  const auto flags = lesson::read_flags(
      argc, argv, about,
      {{"--mistake", "The master's list of outputs names one tensor three times."}});
  const bool mistake = flags.contains("--mistake");
  const auto body = [&](Group& world) {
    lesson::need_ranks(world, 3);
    constexpr int master = 0;
    Tensor x = Tensor::full({2}, world.rank(), world.device());

    if (world.rank() == master) {
      Tensor a = x.clone();
      Tensor b = x.clone();
      Tensor c = x.clone();
      if (mistake)
        std::cout << "PyTorch would accept this list, and keep only one rank's tensor.\n";
      world.gather(x, mistake ? Parts{a, a, a} : Parts{a, b, c}, master);
      std::cout << "the master gathered " << a << ", " << b << " and " << c << '\n';
      x = a + b + c;
    } else {
      world.gather(x, {}, master);  // A worker only sends, so it passes no output.
    }
    world.broadcast(x, master);
    std::cout << "rank " << world.rank() << " ends with their sum, " << x << '\n';
  };
  return run(argc, argv, body, {.world_size = 3});
}
