// What the stand-in can count: allocations, and times that the host waits for the GPU.
#include <lockstep/lockstep.h>

#include "tests/stand_in/stand_in.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

/// What `action` adds to the counts.
stand_in::Counts cost_of(const std::function<void()>& action) {
  const stand_in::Counts before = stand_in::counts();
  action();
  const stand_in::Counts after = stand_in::counts();
  return {after.allocations - before.allocations, after.host_waits - before.host_waits,
          after.launches - before.launches};
}

TEST(Costs, EachKindIsCounted) {
  Tensor x;
  const stand_in::Counts making = cost_of([&] { x = Tensor::ones({1}, Device::cuda); });
  EXPECT_EQ(making.allocations, 1);
  EXPECT_EQ(making.launches, 1);
  EXPECT_EQ(cost_of(wait_for_gpu).host_waits, 1);
  Readback readback;
  readback.start(x);
  EXPECT_EQ(cost_of([&] { readback.value(); }).host_waits, 1);
}

TEST(Costs, TensorsAndReadbacksComeAndGoWhileTheGpuIsBusy) {
  stand_in::run_only_when_awaited();
  Tensor total = Tensor::zeros({1}, Device::cuda);
  const stand_in::Counts cost = cost_of([&] {
    for (int round = 0; round < 10; ++round) {
      total += Tensor::ones({1}, Device::cuda) * 2;
      Readback().start(total);
    }
  });
  EXPECT_EQ(cost.host_waits, 0);
  EXPECT_EQ(stand_in::calls_of("cudaHostAlloc"), 1);
  EXPECT_EQ(sum(total), 20);
}

TEST(Costs, NcclsBuffersGrowWhileItsEarlierWorkIsStillQueued) {
  on_ranks(2,
           [](Group& world) {
             Tensor x = Tensor::full({4000}, world.rank(), Device::cuda);
             stand_in::run_only_when_awaited();
             const stand_in::Counts cost = cost_of([&] {
               // A maximum of floats goes through a buffer of the backend's own.
               for (const int length : {40, 400, 4000})
                 world.all_reduce(x.slice(0, 0, length), ReduceOp::max);
             });
             EXPECT_EQ(cost.allocations, 3);
             EXPECT_EQ(cost.host_waits, 0);
             EXPECT_EQ(min(x), 1);
           },
           {.job = {.backend = "nccl"}});
}

TEST(Costs, AGpuWithoutPoolsWaitsForItsWorkBeforeItFreesMemory) {
  stand_in::fail("pools");
  stand_in::run_only_when_awaited();
  EXPECT_EQ(sum((Tensor::ones({100}, Device::cuda) * 2) + 1), 300);
  EXPECT_GT(stand_in::calls_of("cudaFree"), 0);
}

void expect_cheap_warm_steps(const Group& world, const std::string& sync, bool data_fits) {
  LabelledData data = make_spirals();
  if (!data_fits) stand_in::set_memory(400'000);
  ASSERT_EQ(data.train.move_to_gpu_if_it_fits(), data_fits);
  nn::Model model(
      nn::Sequential(nn::Linear(2, 90), nn::LayerNorm(90), nn::Dropout(0.1F), nn::Linear(90, 3)), 0,
      Device::cuda);
  const nn::CrossEntropy loss;
  nn::AdamW optimizer;
  Trainer trainer(world, model, loss, optimizer, data.train,
                  {.batch_size = 64, .clip_norm = 1.0F, .sync = sync});
  for (int step = 0; step < 6; ++step) trainer.step();

  const double early_loss = trainer.progress().batch_loss;
  stand_in::run_only_when_awaited();
  const stand_in::Counts cost = cost_of([&] {
    for (int step = 0; step < 20; ++step) {
      trainer.step();
      EXPECT_GT(stand_in::queued_work(), 0);
    }
  });
  EXPECT_EQ(cost.allocations, 0) << sync;
  EXPECT_EQ(cost.host_waits, 0) << sync;
  EXPECT_NE(trainer.progress().batch_loss, early_loss);
}

TEST(Costs, AStepOfTheBenchmarksModelTakesAtMostFortyLaunches) {
  on_ranks(1,
           [](Group& world) {
             const TensorDataset data(Tensor::ones({1024, 784}, {DType::uint8, Device::cuda}),
                                      Tensor::ones({1024}, {DType::uint8, Device::cuda}), 255);
             nn::Model model(nn::Sequential(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128),
                                            nn::ReLU(), nn::Linear(128, 10)),
                             0, Device::cuda);
             const nn::CrossEntropy loss;
             nn::SGD optimizer({.momentum = 0.9});
             Trainer trainer(world, model, loss, optimizer, data, {});
             trainer.step();
             EXPECT_LE(cost_of([&] { trainer.step(); }).launches, 40);
           },
           {.job = {.backend = "nccl"}});
}

TEST(Costs, AWarmStepNeitherAllocatesNorWaitsForTheGpu) {
  for (const std::string& sync : sync_strategies()) {
    for (const bool data_fits : {true, false}) {
      on_ranks(2, [&](Group& world) { expect_cheap_warm_steps(world, sync, data_fits); },
               {.job = {.backend = "nccl"}});
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
