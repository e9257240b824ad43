// Whether the kernels of a step suit a GPU: how many there are, how many threads they have, and how
// those read. The stand-in only surveys them here, so the models can have their real sizes.
#include <lockstep/lockstep.h>

#include "tests/stand_in/stand_in.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

using stand_in::KernelShape;

constexpr std::size_t gib = std::size_t{1} << 30;
/// GPT-2 has twelve layers, but they all launch the same kernels.
constexpr nn::GPTConfig gpt2{
    .vocabulary = 50257, .context = 1024, .width = 768, .layers = 2, .heads = 12};

/// It reads over a megabyte.
bool takes_real_time(const KernelShape& kernel) {
  return kernel.reads * 32 * sizeof(float) > (1 << 20);
}

/// A multiprocessor has four units, each of which needs a warp.
bool leaves_most_idle(const KernelShape& kernel) {
  return 2 * kernel.blocks < stand_in::multiprocessors ||
         2 * kernel.threads < std::int64_t{stand_in::multiprocessors} * 4 * 32;
}

bool reads_with_a_stride(const KernelShape& kernel) {
  return 10 * kernel.scattered_reads > kernel.reads;
}

struct Step {
  int launches;
  std::size_t bytes;  ///< That the rank holds after it.
  std::vector<KernelShape> kernels;
};

/// A warm step, with the settings that the trainer gives a GPT.
Step survey_step(const Group& world, const nn::GPTConfig& config, std::int64_t batch_size,
                 std::size_t memory = 80 * gib) {
  stand_in::set_memory(memory);
  stand_in::start_survey();
  const Tensor tokens = Tensor::zeros({8 * batch_size, config.context}, DType::int64);
  const TensorDataset data = TensorDataset::of_tokens(tokens.clone(), tokens.clone());
  nn::Model model(nn::make_gpt(config), 0, Device::cuda);
  const nn::CrossEntropy loss;
  nn::AdamW optimizer({}, nn::NoDecay::of_vectors(model));
  Trainer trainer(world, model, loss, optimizer, data,
                  {.batch_size = batch_size, .clip_norm = 1.0F, .sync = "sharded"});
  world.barrier();
  trainer.step();
  wait_for_gpu();
  stand_in::take_survey();
  const int before = stand_in::counts().launches;
  trainer.step();
  wait_for_gpu();
  return {stand_in::counts().launches - before, memory - gpu_free_bytes(), stand_in::take_survey()};
}

KernelShape survey_one(const std::function<void()>& launch) {
  wait_for_gpu();
  stand_in::take_survey();
  launch();
  wait_for_gpu();
  return stand_in::take_survey().at(0);
}

TEST(Shapes, TheSurveyFindsAStrideAndAnIdleGpu) {
  stand_in::start_survey();
  Tensor x = Tensor::empty({1024, 1024}, Device::cuda);
  const Tensor y = Tensor::empty({1024, 1024}, Device::cuda);
  const KernelShape good = survey_one([&] { x += y; });
  EXPECT_EQ(good.threads, x.elements());
  EXPECT_EQ(good.reads, 2 * x.elements() / 32);
  EXPECT_EQ(good.scattered_reads, 0);
  EXPECT_FALSE(leaves_most_idle(good));
  EXPECT_EQ(survey_one([&] { x += y.transpose(); }).scattered_reads, x.elements() / 32);

  // It gives each row a single thread.
  const KernelShape bad = survey_one([&] { argmax(x, 1); });
  EXPECT_TRUE(takes_real_time(bad) && leaves_most_idle(bad) && reads_with_a_stride(bad));
}

TEST(Shapes, AStepOfTheDefaultGptTakesAtMost300Launches) {
  on_ranks(
      1, [](Group& world) { EXPECT_LE(survey_step(world, {.vocabulary = 65}, 12).launches, 300); },
      {.job = {.backend = "nccl"}});
}

TEST(Shapes, NoKernelOfAGpt2StepLeavesMostOfAnH100IdleOrReadsWithAStride) {
  on_ranks(1,
           [](Group& world) {
             int judged = 0;
             for (const KernelShape& kernel : survey_step(world, gpt2, 8).kernels) {
               if (!takes_real_time(kernel)) continue;
               ++judged;
               EXPECT_FALSE(leaves_most_idle(kernel))
                   << kernel.name << " has " << kernel.threads << " threads in " << kernel.blocks
                   << " blocks";
               EXPECT_FALSE(reads_with_a_stride(kernel))
                   << kernel.name << " scatters " << kernel.scattered_reads << " of "
                   << kernel.reads << " reads";
             }
             EXPECT_GT(judged, 30);
           },
           {.job = {.backend = "nccl"}});
}

TEST(Shapes, APassShrinksToFitTheFreeMemory) {
  on_ranks(1,
           [](Group& world) {
             const nn::GPTConfig config{.vocabulary = 65, .context = 1024};
             const Step roomy = survey_step(world, config, 8);
             const Step tight = survey_step(world, config, 8, roomy.bytes * 3 / 4);
             EXPECT_GT(tight.launches, roomy.launches);
             EXPECT_LT(tight.bytes, roomy.bytes / 2);
           },
           {.job = {.backend = "nccl"}});
}

// On the stand-in each rank sees all of the memory as free, as real ones do if they look at once.
TEST(Shapes, RanksThatShareAGpuTogetherStayWithinItsMemory) {
  on_ranks(4,
           [](Group& world) {
             const std::size_t memory = gib;
             const Step step = survey_step(world, {.vocabulary = 65, .context = 1024}, 8, memory);
             EXPECT_LT(4 * step.bytes, memory);
           },
           {.job = {.backend = "gloo", .device = Device::cuda}});
}

}  // namespace
}  // namespace lockstep::testing
