// The steps of `check_sync`, which any process can make again from their numbers, and what each
// well-known mistake in a sync would make of them.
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

/// One parameter's gradient.
using Values = std::vector<double>;

struct Mistake {
  std::string reason;
  std::optional<Values> result;  ///< Unless that cannot be told, as of a stale first step.
};

/// The mean over all ranks' samples.
Values right_result(const SyncStep& step, std::size_t parameter);

double samples_in(const SyncStep& step);

/// As `rank` would see them in step `index`. The list is in the same order for every step.
std::vector<Mistake> mistakes_in(const std::vector<SyncStep>& steps, std::size_t index,
                                 std::size_t parameter, int rank);

}  // namespace lockstep::testing
