// How the stand-in runs a kernel's threads. Call all of this inside a Call.
#pragma once

#include <functional>
#include <vector>

#include "tests/stand_in/kernels.h"

namespace stand_in {

/// Calls `run_thread` for each thread of each block that `gridDim` and `blockDim` describe.
void run_grid(const std::function<void()>& run_thread);

struct Launch {
  Kernel kernel;
  unsigned blocks;
  unsigned threads;
  std::int64_t count;
  std::vector<std::byte*> argument;
};

/// Calls it for one warp, whose threads wait for nobody, and notes what they read.
void survey(Launch launch, const std::function<void()>& run_thread);

}  // namespace stand_in
