#include <algorithm>
#include <map>

#include "labs/07_pipeline_schedule/lab.h"

std::vector<lab::Pass> lab::schedule(const Pipeline& pipeline, int stage) {
  // A micro-batch that never waits goes down the pipeline and back in this many ticks.
  const int round_trip = 2 * pipeline.stages;
  // Micro-batches set off two ticks apart, since each stage sees each of them twice. After `wave`
  // of them, the next must wait until the first is back.
  const int wave = std::min(pipeline.room, pipeline.stages);

  // On any stage, forward passes fall on ticks of one parity and backward passes on the other. So
  // no two passes want the same tick. With room for a whole wave, this alternates one forward and
  // one backward pass.
  std::map<int, Pass> by_tick;
  for (int i = 0; i < pipeline.micro_batches; ++i) {
    const int start = (i / wave * round_trip) + (i % wave * 2);
    by_tick[start + stage] = {Direction::forward, i};
    by_tick[start + round_trip - 1 - stage] = {Direction::backward, i};
  }

  std::vector<Pass> passes;
  passes.reserve(by_tick.size());
  for (const auto& [tick, pass] : by_tick) passes.push_back(pass);
  return passes;
}
