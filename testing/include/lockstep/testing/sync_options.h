// What `check_sync` takes. None of this needs GoogleTest.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <lockstep/testing/run_options.h>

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

}  // namespace lockstep::testing

// The parts of the check, for the test kits of both C++ and Python.
namespace lockstep::detail {

/// Throws Error if the check could not run.
void validate_sync_check(const testing::SyncCheckOptions& check);

/// What each rank of a job does. If a result is wrong, rank 0 throws.
void take_sync_steps(Group& world, const testing::SyncFunction& sync,
                     const testing::SyncCheckOptions& check);

/// From the report of such a job that failed, and what each rank printed on standard error.
std::string explain_sync_failure(const testing::SyncCheckOptions& check, const std::string& report,
                                 const std::vector<std::string>& errs);

}  // namespace lockstep::detail
