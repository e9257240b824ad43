#pragma once

#include <filesystem>

#include <lockstep/testing/ranks.h>

namespace lockstep::testing {

/// Joins the job, runs `body`, leaves its findings in `directory`, and exits the process.
[[noreturn]] void be_a_rank(const std::filesystem::path& directory, const RankBody& body,
                            const RunOptions& options);

}  // namespace lockstep::testing
