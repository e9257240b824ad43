// Small training runs whose digests are pinned. They need no communication, so that they can be
// built for any machine. If one changes, the arithmetic has, and its version must go up.
#pragma once

#include <string>
#include <vector>

#include <lockstep/base/buffer.h>

namespace lockstep::testing {

/// Of `trainer` with no flags. The README shows it.
inline constexpr const char* readme_digest = "4669f352f6505524";

struct PinnedDigest {
  std::string name;
  std::string expected;
  std::string found;
};

/// Between them they use every layer, loss, optimiser, schedule and elementary function.
std::vector<PinnedDigest> small_digests(Device device);

/// The README's run, written out from docs/arithmetic.md. It is a hundred times as much work.
PinnedDigest readme_run(Device device);

}  // namespace lockstep::testing
