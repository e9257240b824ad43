#include <array>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 0b: why the ranks must sum their gradients.
Four ranks share the samples of lesson 0a. If each trains on its own share, their
weights drift apart. If they sum their gradients in every step, each gets the
weight that one process gets.
)";

// The samples, the learning rate and the gradient are those of lesson 0a.
struct Sample {
  float x;
  float y;
};

constexpr std::array<Sample, 8> samples{
    {{1, 1}, {2, 3}, {3, 6}, {2, 4}, {1, 3}, {3, 8}, {2, 7}, {4, 13}}};
constexpr float learning_rate = 0.005F;

/// The sum of the gradient's terms for the samples in `share` only.
float gradient_of_share(float w, const Range& share) {
  float total = 0;
  for (auto i = share.begin; i < share.end; ++i)
    total += 2 * ((w * samples.at(i).x) - samples.at(i).y) * samples.at(i).x;
  return total;
}

/// The loop of lesson 0a. It knows nothing of other ranks.
float train_apart(const Range& share, int steps) {
  float w = 0;
  for (int step = 0; step < steps; ++step) w -= learning_rate * gradient_of_share(w, share);
  return w;
}

/// The same loop with one more line.
float train_together(const Group& world, const Range& share, int steps) {
  float w = 0;
  for (int step = 0; step < steps; ++step) {
    float gradient = gradient_of_share(w, share);
    world.all_reduce(gradient);  // Replaces each rank's number by the sum of all ranks' numbers.
    w -= learning_rate * gradient;
  }
  return w;
}

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {  // Every rank runs this function.
    const Range all{0, samples.size()};
    const Range own = share_of(samples.size(), world.size(), world.rank());
    const auto alone = std::array{train_apart(all, 1), train_apart(all, 200)};
    const auto apart = std::array{train_apart(own, 1), train_apart(own, 200)};
    const auto together =
        std::array{train_together(world, own, 1), train_together(world, own, 200)};

    lesson::print_once(world, "w after                step 1   step 200\n");
    lesson::print_once(world, "one process             %.3f      %.3f\n", alone[0], alone[1]);
    lesson::print_each(world, "rank %d, on its own      %.3f      %.3f\n", world.rank(), apart[0],
                       apart[1]);
    lesson::print_each(world, "rank %d, with the sum    %.3f      %.3f\n", world.rank(),
                       together[0], together[1]);
    lesson::check(world, "w with the sum", ConstView::of(together), ConstView::of(alone));
  };
  return run(argc, argv, body, {.world_size = 4});
}
