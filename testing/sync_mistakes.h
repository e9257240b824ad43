// What each well-known mistake in a sync would make of a step.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "testing/sync_step.h"

namespace lockstep::testing {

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
