#include "language_model.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 15: fully sharded data parallelism.
The ranks train a Llama three times. First each keeps everything, then only a shard
of the optimiser's averages, and then only a shard of the weights and the gradient
too. The lesson predicts and measures their memory, and counts what they send.
)";

/// What a rank keeps for each weight: the weight, its gradient and AdamW's two averages.
struct Method {
  const char* sync;
  double whole;    ///< So many of those four are kept whole,
  double sharded;  ///< and so many are divided among the ranks.
};

constexpr std::array methods{Method{"all-reduce", 4, 0}, Method{"sharded", 2, 2},
                             Method{"fully-sharded", 0, 4}};

int main(int argc, char** argv) {
  const auto flags = lesson::read_flags(argc, argv, about, {lesson::text_flag});
  const auto body = [&](Group& world) {
    const TextData text = lesson::read_text(flags);
    // Recomputation keeps the activations small, so that they do not hide what we measure.
    const auto train = [&](const Group& group, const char* sync) {
      return lesson::train(
          group, nn::make_llama(lesson::llama_for(text)), text, /*step_count=*/5,
          {.batch_size = 8, .micro_batches = world.size(), .sync = sync, .recompute = true});
    };
    lesson::print_once(world, "%-13s %10s %10s %10s   digest\n", "on rank 0", "predicted", "holds",
                       "sends");
    std::string digest;
    for (const Method& method : methods) {
      const lesson::Run run = train(world, method.sync);
      const double copy = static_cast<double>(run.model.length()) * sizeof(float) / 1e6;
      lesson::print_once(world, "%-13s %7.1f MB %7.0f MB %7.1f MB   %s\n", method.sync,
                         copy * (method.whole + (method.sharded / world.size())), run.megabytes,
                         run.megabytes_sent, run.digest.c_str());
      digest = run.digest;
    }
    lesson::check_digest(world, digest,
                         [&](const Group& one) { return train(one, "all-reduce").digest; });
  };
  // With Gloo, the ranks share no memory, as if each had a host of its own.
  return run(argc, argv, body, {.world_size = 4, .backend = "gloo", .device = Device::cpu});
}
