#include "language_model.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 13: data parallelism and tensor parallelism together.
Four ranks form a grid of 2 by 2. The two ranks of a row each hold half of a
Llama's slices. The two ranks of a column hold the same half, and have different
samples. This lesson needs an even number of ranks.
)";

int main(int argc, char** argv) {
  const auto flags = lesson::read_flags(argc, argv, about, {lesson::text_flag});
  const auto body = [&](Group& world) {
    const TextData text = lesson::read_text(flags);
    const auto train = [&](const Group& group, int ranks_in_row) {
      return lesson::train(
          group, nn::make_llama(lesson::llama_for(text)), text, /*step_count=*/5,
          {.batch_size = 8, .sync = "all-reduce", .tensor_parallel = ranks_in_row});
    };
    const lesson::Run grid = train(world, 2);
    std::string peers;
    for (const int peer : grid.peers) peers += ' ' + std::to_string(peer);
    lesson::print_each(world, "in a step, rank %d makes calls with ranks%s\n", world.rank(),
                       peers.c_str());
    lesson::check_digest(world, grid.digest,
                         [&](const Group& one) { return train(one, 1).digest; });
  };
  return run(argc, argv, body, {.world_size = 4, .device = Device::cpu});
}
