// A check for any function that synchronises gradients. It needs none of Lockstep's tensors.
#pragma once

#include <lockstep/testing/ranks.h>
#include <lockstep/testing/sync_options.h>

namespace lockstep::testing {

/// Whether `sync` gives every rank what one process would compute: `EXPECT_TRUE(check_sync(f))`.
///
/// Each world size is a job of its own, in which one copy of `sync` takes step after step, so it
/// may keep state. A failure names the step, the first wrong parameter and the likely reason; if
/// the job fails, as by a deadlock, it has the job's report.
::testing::AssertionResult check_sync(const SyncFunction& sync, const SyncCheckOptions& check = {});

}  // namespace lockstep::testing
