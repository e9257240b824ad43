// Lab 7. README.md in this folder has the task. Grade this file with: ./dev lab 7
#include "labs/07_pipeline_schedule/lab.h"

std::vector<lab::Pass> lab::schedule(const Pipeline& pipeline, [[maybe_unused]] int stage) {
  // All forward passes, and then all backward passes. It is fast, but holds every micro-batch.
  std::vector<Pass> passes;
  for (const Direction direction : {Direction::forward, Direction::backward}) {
    for (int i = 0; i < pipeline.micro_batches; ++i) passes.push_back({direction, i});
  }
  return passes;
}
