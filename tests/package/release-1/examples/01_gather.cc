// Four ranks each square their rank, and rank 0 gathers the squares. Then the same by reduce,
// all-reduce and all-gather.
//
// --mistake: every rank passes an output to gather, which only the root needs.
#include <iostream>
#include <vector>

#include "lesson.h"

using namespace lockstep;

std::string text(const std::vector<int>& values) { return to_string(ConstView::of(values)); }

int main(int argc, char** argv) {
  const bool mistake = lesson::has_flag(argc, argv, "--mistake");
  const auto body = [&](Group& world) {
    const auto say = [&](const std::string& line) {
      std::cout << "rank " << world.rank() << ": " << line << '\n';
    };
    const bool is_root = world.rank() == 0;
    const int square = world.rank() * world.rank();

    std::vector<int> squares(is_root || mistake ? world.size() : 0, -1);
    world.gather(square, squares, /*root=*/0);
    if (is_root) say("gather brought me everyone's square: " + text(squares));
    if (mistake) {
      if (!is_root) say("I am not the root, so my output was left alone: " + text(squares));
      return;
    }

    int total = square;  // A reduction works in place.
    world.reduce(total, /*root=*/0);
    if (is_root) say("reduce brought me their sum: " + std::to_string(total));

    total = square;
    world.all_reduce(total);
    squares.resize(world.size());
    world.all_gather(square, squares);
    say("all_reduce gives everyone " + std::to_string(total) + ", and all_gather " + text(squares));
  };
  return run(argc, argv, body, {.world_size = 4});
}
