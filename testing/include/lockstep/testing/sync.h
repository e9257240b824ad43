// A check for any function that synchronises gradients. It needs none of Lockstep's tensors.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <lockstep/testing/ranks.h>

namespace lockstep::testing {

/// A list of floats for each parameter.
using Gradient = std::vector<std::vector<float>>;

/// What one backward pass leaves on a rank.
struct MicroBatch {
  std::int64_t samples = 0;
  Gradient gradient;  ///< The mean over those samples; zeros if there are none.
};

/// Is called on every rank for each step, with that rank's micro-batches. All ranks have equally
/// many. It returns the gradient of the mean loss over all samples of all ranks.
using SyncFunction = std::function<Gradient(Group& world, const std::vector<MicroBatch>& own)>;

/// What `check_sync` tries.
struct SyncCheckOptions {
  struct Parameter {
    std::string name;
    std::int64_t elements = 0;
  };

  /// Those of the made-up model whose gradients the sync is given.
  std::vector<Parameter> parameters{
      {"0.weight", 1500}, {"0.bias", 37}, {"2.weight", 259}, {"2.bias", 1}};

  /// A job runs at each, in this order.
  std::vector<int> world_sizes{3, 2, 4, 1};

  /// The numbers of micro-batches in a step to try.
  std::vector<int> accumulations{1, 5};

  /// Turn these off for a sync that does not claim to take them.
  bool uneven_shares = true;
  bool empty_shares = true;

  /// For gradients of about 1. It allows any order of float32 additions; raise it for half floats.
  double tolerance = 1e-5;

  /// Replicas whose gradients differ in the last bit drift apart, so by default that is a failure.
  bool same_bits_on_all_ranks = true;

  /// For each job. One that lacks a fault's rank runs without that fault.
  RunOptions run;
};

/// Whether `sync` gives every rank what one process would compute: `EXPECT_TRUE(check_sync(f))`.
///
/// Each world size is a job of its own, in which one copy of `sync` takes step after step, so it
/// may keep state. A failure names the step, the first wrong parameter and the likely reason; if
/// the job fails, as by a deadlock, it has the job's report.
::testing::AssertionResult check_sync(const SyncFunction& sync, const SyncCheckOptions& check = {});

}  // namespace lockstep::testing
