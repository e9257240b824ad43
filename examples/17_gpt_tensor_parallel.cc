#include "language_model.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 17: tensor parallelism on a GPT.
Each rank has some of the attention heads and some of the MLP's hidden units in
every block of a small GPT. The ranks train it, and count their calls. It runs on
up to 4 ranks.
)";

constexpr std::int64_t width = 64;
constexpr int blocks = 2;

nn::Sequential make_model(std::int64_t vocabulary) {
  nn::Sequential gpt(nn::Embedding(vocabulary, width),
                     nn::PositionEmbedding(lesson::context, width));
  for (int block = 0; block < blocks; ++block) gpt.add(lesson::make_block(width));
  gpt.add(nn::LayerNorm(width));
  gpt.add(nn::Linear(width, vocabulary));
  return gpt;
}

int main(int argc, char** argv) {
  const auto flags = lesson::read_flags(argc, argv, about, {lesson::text_flag});
  const auto body = [&](Group& world) {
    const TextData text = lesson::read_text(flags);
    const auto train = [&](const Group& group) {
      return lesson::train(group, make_model(text.vocabulary), text, /*step_count=*/50,
                           {.batch_size = 8, .micro_batches = 1, .tensor_parallel = group.size()});
    };
    const lesson::Run run = train(world);
    lesson::print_once(world, "in 50 steps the loss fell from %.2f to %.2f\n", run.first_loss,
                       run.last_loss);
    // Each sum over the ranks ends with an all-gather, as in lesson 6.
    lesson::print_once(world, "sums over the ranks in a step: %ld\n", run.all_gathers);
    lesson::check_digest(world, run.digest, [&](const Group& one) { return train(one).digest; });
  };
  return run(argc, argv, body, {.world_size = 4, .device = Device::cpu});
}
