#include <lockstep/testing/sync.h>

namespace lockstep::testing {

::testing::AssertionResult check_sync(const SyncFunction& sync, const SyncCheckOptions& check) {
  detail::validate_sync_check(check);
  for (const int world_size : check.world_sizes) {
    RunOptions options = check.run;
    std::erase_if(options.faults, [&](const Fault& fault) { return fault.rank >= world_size; });
    const JobOutcome outcome = run_job(
        world_size, [&](Group& world) { detail::take_sync_steps(world, sync, check); }, options);
    if (!outcome.failure) continue;
    std::vector<std::string> errs;
    errs.reserve(outcome.ranks.size());
    for (const RankOutcome& rank : outcome.ranks) errs.push_back(rank.err);
    return ::testing::AssertionFailure()
           << '\n'
           << detail::explain_sync_failure(check, outcome.failure->what(), errs) << '\n';
  }
  return ::testing::AssertionSuccess();
}

}  // namespace lockstep::testing
