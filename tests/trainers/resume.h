// What the tests of the trainer's run folders have in common.
#pragma once

#include <fmt/format.h>

#include "tests/trainers/files.h"
#include "tests/trainers/program.h"

namespace lockstep::testing {

namespace fs = std::filesystem;

class Resume : public WithFiles {
 protected:
  // Everything that has state or depends on the step. An epoch is 71 steps.
  const std::string task =
      "--hidden 24,16 --dropout 0.1 --optimizer adamw --schedule cosine --warmup-steps 9 "
      "--clip-norm 1 ";
  const std::string run = task + "--out " + path("run") + " ";
  const std::string endless = run + "--epochs 100000 ";

  std::vector<fs::path> checkpoints() const {
    std::vector<fs::path> found;
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(path("run"), ignored)) {
      if (entry.path().filename().string().starts_with("checkpoint-")) found.push_back(entry);
    }
    std::ranges::sort(found);
    return found;
  }

  std::int64_t steps_saved() const {
    const std::vector<fs::path> found = checkpoints();
    return found.empty() ? 0 : std::stoll(found.back().filename().string().substr(11));
  }

  void await_a_checkpoint_after(std::int64_t steps) const {
    for (int look = 0; look < 60'000 && steps_saved() <= steps; ++look) sleep_for(0.001);
    ASSERT_GT(steps_saved(), steps);
  }

  /// Resumes for a few steps, and compares with a run that nothing disturbed.
  void expect_to_go_on_unchanged(const std::string& flags) const {
    const std::string end = fmt::format("--epochs 100000 --steps {} ", steps_saved() + 30);
    const json resumed = result_of(run + end + "--resume " + flags);
    const json straight = result_of(task + end + "--world-size 1");
    for (const char* field : {"digest", "steps", "train_loss", "test_loss"})
      EXPECT_EQ(resumed.at(field), straight.at(field));
  }

  static std::vector<int> ranks_of(const Program& launcher) {
    std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", launcher.pid()));
    return {std::istream_iterator<int>(children), {}};
  }
};

}  // namespace lockstep::testing
