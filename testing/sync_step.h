// The steps of `check_sync`, which any process can make again from their numbers.
#pragma once

#include <optional>

#include <lockstep/testing/sync_options.h>

namespace lockstep::testing {

struct SyncStep {
  /// Such as "step 3, in which the ranks have 4, 0, 2 samples".
  std::string name;

  std::vector<std::vector<MicroBatch>> by_rank;
  std::vector<Gradient> results;  ///< What the sync returned on each rank.
};

/// The first wrong result and its likely reason, for a person. Nothing if all are right.
std::optional<std::string> judge(const SyncCheckOptions& check, const std::vector<SyncStep>& steps);

}  // namespace lockstep::testing
