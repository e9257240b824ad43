// Going on after a loss, on GPUs.
#pragma once

#include <functional>

#include <fmt/format.h>

#include <lockstep/lockstep.h>

#include "tests/support/expect.h"

namespace lockstep::testing {

/// Before each of rank 0's calls after step 3, `harm` gets that call's number, from 1. It is to end
/// the rank within step 4. The others must keep their GPUs, and end with the digest of the CPU.
inline void expect_to_outlive(const std::string& sync, const std::function<void(int call)>& harm) {
  const auto body = [&](Group& world) {
    const bool on_gpu = world.device() == Device::cuda;
    static const int first_gpu = on_gpu ? use_gpu() : 0;
    EXPECT_TRUE(!on_gpu || use_gpu() == first_gpu);
    const LabelledData data = make_spirals();
    nn::Model model(nn::make_mlp({{2, 16, 3}}), 0, world.device());
    nn::AdamW optimizer;
    const nn::CrossEntropy loss;
    Trainer trainer(world, model, loss, optimizer, data.train, {.max_steps = 8, .sync = sync});
    int calls = 0;
    detail::before_each_call(world, [&] {
      if (world.size() == 3 && world.rank() == 0 && trainer.progress().steps >= 3) harm(++calls);
    });
    const RunResult result = TrainingRun(world, {.checkpoint_every = 2}).fit(trainer);
    detail::before_each_call(world, {});
    if (world.rank() == 0) fmt::print("{}\n", result.digest);
  };
  const JobOutcome on_cpu = run_job(1, body, {.job = {.backend = "shm", .min_world_size = 1}});
  const JobOutcome outcome = run_job(3, body, {.job = {.backend = "nccl", .min_world_size = 2}});
  EXPECT_EQ(outcome.status, 0) << outcome.log;
  EXPECT_EQ(outcome.ranks[1].out, on_cpu.ranks[0].out);
  EXPECT_THAT(outcome.ranks[1].err,
              HasSubstr(fmt::format("resuming after step {}\n", sync == "sharded" ? 2 : 3)));
}

}  // namespace lockstep::testing
