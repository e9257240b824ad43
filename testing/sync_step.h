// One step of `check_sync`, which any process can make again from its numbers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/testing/sync.h>

namespace lockstep::testing {

struct SyncStep {
  std::vector<std::vector<MicroBatch>> by_rank;

  /// Such as "step 3, in which the ranks have 4, 0, 2 samples".
  std::string name;
};

std::vector<SyncStep> plan_steps(const SyncCheck& check, int world_size);

/// A wrong result, described for a person.
struct Verdict {
  std::string finding;
  std::optional<std::string> reason;
};

/// Nothing if every rank's result is right. `before` is the step before, if there was one.
std::optional<Verdict> judge(const SyncCheck& check, const SyncStep& step, const SyncStep* before,
                             const std::vector<Gradient>& results);

}  // namespace lockstep::testing
