#pragma once

#include <cstdint>
#include <vector>

namespace lab {

enum class Direction : std::uint8_t { forward, backward };

/// One micro-batch going through one stage. It takes one tick, in either direction.
struct Pass {
  Direction direction = Direction::forward;
  int micro_batch = 0;
};

struct Pipeline {
  int stages = 1;
  int micro_batches = 1;

  /// A stage holds a micro-batch from its forward pass until its backward pass. It has memory for
  /// this many at once.
  int room = 1;
};

/// The passes that `stage` makes in one training step, in order. Stages count from 0.
std::vector<Pass> schedule(const Pipeline& pipeline, int stage);

}  // namespace lab
