#include "language_model.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 12: pipeline parallelism.
Each rank has one stage of a Llama. Activations go forward from stage to stage,
and their gradients come back. The lesson trains it with more and more
micro-batches, and measures how long the stages are idle. Give each rank a core.
)";

int main(int argc, char** argv) {
  const auto flags = lesson::read_flags(argc, argv, about, {lesson::text_flag});
  const auto body = [&](Group& world) {
    const TextData text = lesson::read_text(flags);
    const int stages = world.size();
    for (const int micro_batches : {1, 2, 8}) {
      const auto train = [&](const Group& group) {
        return lesson::train(
            group, nn::make_llama(lesson::llama_for(text)), text, /*step_count=*/3,
            {.batch_size = 64, .micro_batches = micro_batches, .pipeline_parallel = group.size()});
      };
      const lesson::Run pipeline = train(world);
      lesson::check_digest(world, pipeline.digest, [&](const Group& one) {
        const lesson::Run alone = train(one);
        // Stages that were never idle would take 1 / stages of one process's time.
        const double idle = 1 - (alone.seconds / stages / pipeline.seconds);
        std::printf("micro-batches: %d   a step: %3.0f ms   alone: %3.0f ms   idle: %2.0f%%\n",
                    micro_batches, 1000 * pipeline.seconds, 1000 * alone.seconds, 100 * idle);
        return alone.digest;
      });
    }
  };
  return run(argc, argv, body, {.world_size = 2, .device = Device::cpu});
}
