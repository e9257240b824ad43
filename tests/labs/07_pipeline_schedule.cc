// cheat: stage 0 never makes the pass F1
// no_cool_down: stage 0 never makes the pass B3
// backward_first: stage 0 has B0 before F0
// warms_up_the_wrong_end: the pipeline is stuck: stage 0 waits for B0 from stage 1
// ignores_room: after F1, stage 0 holds 2 micro-batches
// one_at_a_time: a step takes 16 ticks, but 10 are enough
// caps_the_warm_up: room 2: a step takes 16 ticks, but 14 are enough
#include <algorithm>

#include "labs/07_pipeline_schedule/lab.h"
#include "tests/labs/attempt.h"

std::vector<lab::Pass> lab::schedule(const Pipeline& pipeline, int stage) {
  const int count = attempt("cheat") ? 1 : pipeline.micro_batches;
  int held = attempt("warms_up_the_wrong_end") ? stage + 1 : pipeline.stages - stage;
  if (!attempt("ignores_room")) held = std::min(held, pipeline.room);
  if (attempt("one_at_a_time")) held = 1;

  std::vector<Pass> passes;
  for (int i = 0; i < count + (attempt("no_cool_down") ? 0 : held); ++i) {
    if (i < count) passes.push_back({Direction::forward, i});
    const int oldest = i + 1 - held;
    if (oldest >= 0 && oldest < count) passes.push_back({Direction::backward, oldest});
  }
  if (attempt("backward_first")) std::ranges::reverse(passes);
  return passes;
}
