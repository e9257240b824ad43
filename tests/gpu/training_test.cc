// Layers, losses, optimisers and the trainer on the GPU, against the same on the CPU.
#include <cmath>
#include <csignal>
#include <filesystem>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <lockstep/lockstep.h>

#include "base/os/process.h"
#include "tests/digests/cases.h"
#include "tests/gpu/regrouping.h"
#include "tests/gpu/user_layer.h"
#include "tests/nn/layer_cases.h"
#include "tests/support/expect.h"
#include "tests/support/length.h"
#include "tests/support/values.h"
#include "tests/trainers/layout_cases.h"
#include "tests/trainers/model_data.h"

namespace lockstep::testing {
namespace {

nn::Model model_of_every_layer(Device device) {
  nn::Sequential layers(
      nn::Linear(5, 20), nn::GELU(), nn::Dropout(0.2F),
      nn::Residual(nn::Sequential(nn::LayerNorm(20), nn::Linear(20, 20), nn::Sigmoid())),
      nn::Linear(20, 70), nn::ReLU(), nn::Linear(70, 9), nn::Tanh());
  layers.add(make_cube_layer());
  layers.add(make_rms_norm(9));
  layers.add(nn::Linear(9, 3));
  return nn::Model(std::move(layers), 3, device);
}

struct Trained {
  std::vector<double> weights;
  Progress progress;
  std::string digest;
};

/// Classification with SGD and clipping, or regression with AdamW.
Trained train_every_layer(const Group& group, bool classifies, Device device, Device data_device) {
  const Tensor inputs = random_tensor({301, 5}, 1);
  const ConstView scores = inputs.slice(1, 0, 3);
  const TensorDataset data(inputs.to(data_device),
                           (classifies ? argmax(scores, 1) : clone(scores)).to(data_device));
  nn::Model model = model_of_every_layer(device);
  const nn::CrossEntropy cross_entropy;
  const nn::MeanSquaredError squared_error;
  nn::SGD sgd({.momentum = 0.9, .weight_decay = 0.01});
  nn::AdamW adam({.epsilon = 1e-3});
  Trainer trainer(group, model,
                  classifies ? static_cast<const nn::Loss&>(cross_entropy) : squared_error,
                  classifies ? static_cast<nn::Optimizer&>(sgd) : adam, data,
                  {.batch_size = 43,
                   .epochs = 2,
                   .clip_norm = classifies ? std::optional(0.05F) : std::nullopt});
  const Progress progress = trainer.fit(&data);
  return {values_of(model.weights()), progress, trainer.digest()};
}

TEST(Training, ThePinnedDigestsComeOutOnTheGpu) {
  std::vector<PinnedDigest> digests = small_digests(Device::cuda);
  if (wants_long_runs()) digests.push_back(readme_run(Device::cuda));
  for (const auto& [name, expected, found] : digests) EXPECT_EQ(found, expected) << name;
}

TEST(Training, TheLayoutsGiveTheBitsOfOneCpu) {
  for (std::uint32_t seed = 0; seed < (wants_long_runs() ? 30 : 6); ++seed)
    LayoutCase(seed, 4).check(seed % 6 == 5 ? "gloo" : "nccl", Device::cuda);
}

TEST(Training, EveryLayerLossAndOptimiserFollowsTheCpu) {
  on_ranks(1,
           [](Group& world) {
             for (const bool classifies : {true, false}) {
               const Trained cpu = train_every_layer(world, classifies, Device::cpu, Device::cpu);
               const Trained cuda =
                   train_every_layer(world, classifies, Device::cuda, Device::cuda);
               EXPECT_EQ(cuda.digest, cpu.digest);
               EXPECT_THAT(cpu.weights,
                           Not(near(values_of(model_of_every_layer(Device::cpu).weights()), 1e-3)));
               EXPECT_EQ(cuda.progress.epoch_loss, cpu.progress.epoch_loss);
               EXPECT_EQ(cuda.progress.test.value_or(Evaluation{}).loss,
                         cpu.progress.test.value_or(Evaluation{}).loss);
             }
           },
           {.job = {.backend = "nccl"}});
}

TEST(Training, TheLayersForImagesAndSequencesHaveTheCpusBits) {
  const std::array<std::int64_t, 3> ends{1, 1, 3};
  for (const LayerCase& one : layer_cases()) {
    const auto cuda = one.run(Device::cuda, {.micro_batch_ends = ends});
    for (const auto& [name, array] : one.run(Device::cpu, {.micro_batch_ends = ends}))
      EXPECT_EQ(fingerprint(cuda.at(name)), fingerprint(array)) << one.name << ", " << name;
  }
}

TEST(Training, TheBitsDependOnNeitherTheGroupNorWhereTheDataLies) {
  for (const std::string backend : {"nccl", "gloo"}) {
    on_ranks(3,
             [](Group& world) {
               const std::string alone = train_every_layer(world.subgroup({world.rank()}), true,
                                                           Device::cuda, Device::cuda)
                                             .digest;
               const Device data_device = world.rank() == 1 ? Device::cpu : Device::cuda;
               EXPECT_EQ(train_every_layer(world, true, Device::cuda, data_device).digest, alone);
             },
             {.job = {.backend = backend}});
  }
}

ProgramResult gpu_trainer(const std::string& flags, const Program::Environment& environment = {}) {
  return Program({"sh", "-c", "exec $0 " + flags, built("bin/trainer")}, environment)
      .wait(Seconds(280));
}

nlohmann::json figures_of(const std::string& flags) {
  const ProgramResult result = gpu_trainer(flags + " --json");
  EXPECT_EQ(result.status, 0) << result.err;
  return nlohmann::json::parse(result.out);
}

/// One job trains to the end. In the short form, the other jobs take only the first steps.
void expect_the_cpus_digest(const std::string& task, double least_accuracy) {
  const nlohmann::json cpu = figures_of("--world-size 1 --device cpu " + task);
  const nlohmann::json cuda = figures_of("--world-size 4 --backend nccl " + task);
  EXPECT_EQ(cuda.at("backend"), "nccl");
  EXPECT_EQ(cuda.at("device"), "cuda");
  EXPECT_GT(cuda.at("test_accuracy"), least_accuracy);
  for (const char* figure : {"digest", "train_loss", "test_loss"})
    EXPECT_EQ(cuda.at(figure), cpu.at(figure));
  const std::string part = wants_long_runs() ? task : task + " --steps 12";
  const nlohmann::json digest = figures_of("--world-size 1 --device cpu " + part).at("digest");
  for (const char* job : {"1 --backend nccl", "2 --backend nccl", "3 --backend nccl",
                          "2 --backend gloo --device cuda", "3 --backend nccl --sync all-reduce",
                          "4 --backend nccl --sync sharded"}) {
    EXPECT_EQ(figures_of(fmt::format("--world-size {} {}", job, part)).at("digest"), digest) << job;
  }
}

TEST(Training, TheProgramLearnsTheBuiltInTaskWithOneDigest) {
  expect_the_cpus_digest("--hidden 64,32 --activation tanh --dropout 0.01 --epochs 4", 0.9);
}

TEST(Training, TheProgramLearnsFashionMnistWithOneDigest) {
  if (!wants_long_runs()) GTEST_SKIP() << "./dev machines runs this";
  const std::string data =
      detail::variable("LOCKSTEP_TEST_FASHION_MNIST").value_or("/usr/share/datasets/fashion-mnist");
  if (!std::filesystem::exists(data)) GTEST_SKIP() << "needs the package dataset-fashion-mnist";
  expect_the_cpus_digest("--hidden 32 --epochs 1 --data " + data, 0.8);
}

using ModelsOnGpu = WithModelData;

TEST_F(ModelsOnGpu, EachHasItsPinnedDigest) {
  for (const auto& [task, digest] : pinned_runs()) {
    for (const char* job :
         {"1 --backend nccl --sync master-worker", "3 --backend nccl --sync all-reduce",
          "8 --backend nccl --sync sharded"})
      EXPECT_EQ(figures_of(fmt::format("--world-size {} {}", job, task)).at("digest"), digest)
          << job << task;
  }
}

TEST_F(ModelsOnGpu, AGptResumesScoresAndWritesAsOnTheCpu) {
  const std::string text = write("text", made_up_text(900));
  const std::string task =
      "--model gpt --layers 1 --width 16 --context 8 --dropout 0.1 --data " + text;
  const std::string run = task + " --resume --out " + path("run");
  figures_of(run + " --steps 2 --world-size 2 --backend gloo --device cuda --verify");
  const nlohmann::json cpu = figures_of(task + " --steps 4 --device cpu");
  EXPECT_EQ(figures_of(run + " --steps 4 --world-size 3 --backend nccl").at("digest"),
            cpu.at("digest"));
  EXPECT_NEAR(
      figures_of(task +
                 " --steps 4 --world-size 2 --backend nccl --sum-order any --micro-batches 2")
          .at("test_loss"),
      cpu.at("test_loss"), 1e-4);
  for (const std::string& use :
       {std::string(" --prompt The --generate 20"), " --evaluate " + text}) {
    const ProgramResult cuda = gpu_trainer("--device cuda --init " + path("run") + use);
    EXPECT_EQ(cuda.status, 0) << cuda.err;
    EXPECT_EQ(cuda.out, gpu_trainer("--device cpu --init " + path("run") + use).out);
  }
}

TEST_F(ModelsOnGpu, StrategiesAgreeOverSeveralBucketsWithClipping) {
  // The data set is small, since scoring the built-in one would take far longer than the steps.
  const std::string task =
      "--backend nccl --hidden 600,600 --batch-size 16 --steps 3 --clip-norm 0.1 --optimizer sgd "
      "--data " +
      write_images("images", made_up_images(80, 2, 1)) + " ";
  const nlohmann::json alone = figures_of(task + "--world-size 1");
  for (const std::string& sync : sync_strategies()) {
    const std::string job = fmt::format("{} --world-size 3 --sync {}", task, sync);
    EXPECT_EQ(figures_of(job).at("digest"), alone.at("digest")) << sync;
    EXPECT_NEAR(figures_of(job + " --sum-order any").at("test_loss"), alone.at("test_loss"), 1e-5)
        << sync;
  }
}

TEST(Training, FourRanksShareOneGpuAndSayOnceWhatThatIsFor) {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string all = visible == nullptr ? "0" : visible;
  const std::string flags = " --backend nccl --hidden 16 --steps 9";
  const ProgramResult shared = gpu_trainer(
      "--world-size 4" + flags, {{"CUDA_VISIBLE_DEVICES", all.substr(0, all.find(','))}});
  EXPECT_EQ(occurrences(shared.err, "4 ranks share 1 GPU; that is for correctness, not for speed"),
            1)
      << shared.err;
  const ProgramResult apart = gpu_trainer(flags);
  EXPECT_THAT(apart.err, Not(HasSubstr("share")));
  EXPECT_THAT(apart.err, ::testing::StartsWith(std::to_string(gpu_count()) + " rank"));
  EXPECT_EQ(shared.out, apart.out);
}

TEST(Training, AllRanksStopAtTheStepWhoseLossIsNotFinite) {
  const auto complaint = [](const std::string& job) {
    const ProgramResult result = gpu_trainer("--hidden 16,16 --lr 1e20 --world-size 2 " + job);
    EXPECT_EQ(result.status, 1);
    return result.err.substr(result.err.rfind(" at step"));
  };
  EXPECT_EQ(complaint("--backend nccl"), complaint("--device cpu"));
}

TEST(RegroupOnGpus, TheOthersKeepTheirGpusAndTheDigest) {
  for (const std::string& sync : sync_strategies())
    expect_to_outlive(sync, [](int /*call*/) { std::raise(SIGKILL); });
}

}  // namespace
}  // namespace lockstep::testing
