// Shards, slices and stages in the library's Trainer.
#include "tests/support/length.h"
#include "tests/support/values.h"
#include "tests/trainers/layout_cases.h"

namespace lockstep::testing {
namespace {

/// A seed's remainder by 3 chooses the kind of model.
void check_layouts(std::uint32_t kind) {
  for (std::uint32_t seed = kind; seed < (wants_long_runs() ? 300 : 12); seed += 3)
    LayoutCase(seed, 12).check(seed % 4 == 3 ? "gloo" : "shm", Device::cpu);
}

TEST(Layouts, GiveAGptTheBitsOfOneRankAcrossAResumeManyTimes) { check_layouts(0); }
TEST(Layouts, GiveALlamaTheBitsOfOneRankAcrossAResumeManyTimes) { check_layouts(1); }
TEST(Layouts, GiveAUsersModelTheBitsOfOneRankAcrossAResumeManyTimes) { check_layouts(2); }

nn::Sequential small_llama() {
  return nn::make_llama({.vocabulary = 11, .width = 8, .layers = 4, .heads = 2, .hidden = 12});
}

/// A Trainer of tokens, with all that it refers to.
struct Divided {
  template <class Root>
  Divided(const Group& group, Root root, const TrainerOptions& options)
      : model(std::move(root), 1), trainer(group, model, loss, optimizer, data, options) {}

  TensorDataset data =
      TensorDataset::of_tokens(random_tokens({8, 5}, 11), random_tokens({8, 5}, 7));
  nn::Model model;
  nn::CrossEntropy loss;
  nn::AdamW optimizer;
  Trainer trainer;
};

LOCKSTEP_TEST(Layouts, ADividedModelRunsAndSavesAsTheWholeOneDoes, 8) {
  const TemporaryDirectory own_folder;
  Divided whole(world.subgroup({world.rank()}), small_llama(), {});
  Divided divided(world, small_llama(),
                  {.sync = "fully-sharded", .tensor_parallel = 2, .pipeline_parallel = 2});
  EXPECT_EQ(divided.trainer.layout(),
            "2 fully sharded replicas x 2 stages x 2 tensor-parallel ranks; cut before "
            "model.layers.2.input_layernorm.weight");
  EXPECT_LT(divided.trainer.step().batch_loss, 3);
  whole.trainer.step();
  EXPECT_EQ(divided.trainer.gradient_norm(), whole.trainer.gradient_norm());
  EXPECT_LT(divided.trainer.gradient().elements(), whole.model.length() / 6);

  const auto text_of = [](const nn::Model& model) {
    std::vector<std::int64_t> tokens;
    nn::generate(model, {1, 2}, {.count = 12, .context = 8},
                 [&](std::int64_t token) { tokens.push_back(token); });
    return tokens;
  };
  EXPECT_EQ(text_of(divided.model), text_of(whole.model));

  save_weights(whole.model, own_folder.path() / "whole");
  save_weights(divided.model, own_folder.path() / "divided");
  EXPECT_EQ(exists(own_folder.path() / "divided"), world.rank() == 0);
  if (world.rank() == 0) {
    EXPECT_EQ(read_file(own_folder.path() / "divided"), read_file(own_folder.path() / "whole"));
  }

  // Each rank loads its own part, and the copies of a tied weight follow.
  whole.model.weights() *= 2;
  save_weights(whole.model, own_folder.path() / "whole");
  read_model(own_folder.path() / "whole", Reading::later).load_into(divided.model);
  EXPECT_EQ(divided.trainer.evaluate(whole.data).loss, whole.trainer.evaluate(whole.data).loss);

  EXPECT_TRUE(refuses([&] { divided.model.weights(); }, {"divided", "make_whole()"}));
  EXPECT_TRUE(refuses([&] { divided.model.parameters()[0]->within(divided.trainer.gradient()); },
                      {"a rank's part"}));
  EXPECT_TRUE(refuses(
      [&] { evaluate(world.subgroup({world.rank()}), divided.model, whole.loss, whole.data); },
      {"only the group"}));
  divided.model.make_whole();
  EXPECT_TRUE(equal(divided.model.weights(), whole.model.weights()));
  EXPECT_TRUE(refuses([&] { divided.trainer.state(); }, {"cannot go on", "make_whole"}));
}

LOCKSTEP_TEST(Layouts, AnotherTrainerDividesTheModelAnew, 2) {
  const auto twice = [](const Group& group, const TrainerOptions& first,
                        const TrainerOptions& second) {
    Divided run(group, small_llama(), first);
    run.trainer.fit();
    nn::SGD optimizer;
    Trainer next(group, run.model, run.loss, optimizer, run.data, second);
    next.fit();
    return next.digest();
  };
  const std::string expected = twice(world.subgroup({world.rank()}), {}, {});
  EXPECT_EQ(twice(world, {.tensor_parallel = 2}, {.pipeline_parallel = 2}), expected);
  EXPECT_EQ(twice(world, {.sync = "fully-sharded"}, {}), expected);
}

LOCKSTEP_TEST(Layouts, StagesAreBalancedByWorkAndNotByTheNumberOfBlocks, 2) {
  const Divided run(world,
                    nn::Sequential(nn::Embedding(11, 4), nn::Linear(4, 4), nn::Linear(4, 4),
                                   nn::Linear(4, 4), nn::Linear(4, 40), nn::Linear(40, 11)),
                    {.pipeline_parallel = 2});
  EXPECT_EQ(run.trainer.layout(), "1 replica x 2 stages; cut before 5.weight");
}

LOCKSTEP_TEST(Layouts, ACutBeforeATiedHeadHasTheHeadsName, 2) {
  nn::Embedding tokens(11, 4);
  nn::Linear head(tokens.weight());
  nn::Sequential layers;
  layers.add("tokens", std::move(tokens));
  layers.add("head", std::move(head));
  const Divided run(world, std::move(layers), {.pipeline_parallel = 2});
  EXPECT_EQ(run.trainer.layout(), "1 replica x 2 stages; cut before head");
}

// Both layouts leave each rank with 44 weights, but not with the same ones.
LOCKSTEP_TEST(Layouts, AnOptimiserWithTheStateOfAnotherIsRefused, 2) {
  Divided run(world, nn::Sequential(nn::Embedding(11, 4), nn::Linear(4, 11, {.bias = false})),
              {.epochs = 3, .sync = "fully-sharded"});
  run.trainer.step();
  const TrainerState state = run.trainer.state();
  const TrainerOptions in_stages{.epochs = 3, .pipeline_parallel = 2};
  Trainer next(world, run.model, run.loss, run.optimizer, run.data, in_stages);
  EXPECT_TRUE(refuses([&] { next.step(); }, {"another layout", "restore"}));
  EXPECT_TRUE(refuses([&] { next.state(); }, {"another layout"}));
  next.restore(state);
  next.step();

  nn::SGD stateless;
  Trainer(world, run.model, run.loss, stateless, run.data, in_stages).step();
  Trainer(world, run.model, run.loss, stateless, run.data, {}).step();
}

TEST(Layouts, ACallOnOneRankIsReportedAtTheCallersLine) {
  const TemporaryDirectory folder;
  const std::filesystem::path file = folder.path() / "weights";
  const Tensor tokens = random_tokens({1, 3}, 11);
  nn::Context context;
  for (const auto& call : std::vector<std::function<void(nn::Model&)>>{
           [&](nn::Model& model) { save_weights(model, file); },
           [&](nn::Model& model) { save_model(model, file, {}); },
           [&](nn::Model& model) { model.forward(tokens, context); },
           [](nn::Model& model) { model.make_whole(); }}) {
    const JobOutcome outcome = run_job(2, [&](Group& world) {
      Divided run(world, small_llama(), {.sync = "fully-sharded"});
      world.rank() == 0 ? call(run.model) : world.barrier();
    });
    EXPECT_EQ(occurrences(outcome.log, "layouts_test.cc:"), 2) << outcome.log;
  }
}

LOCKSTEP_TEST(Layouts, WeightsAreGatheredForADigestOnlyIfTheyHaveChanged, 2) {
  Divided run(world, small_llama(), {.sync = "fully-sharded"});
  const TrainerState start = run.trainer.state();
  const std::string first = run.trainer.digest();
  {
    const CallLog log(world);
    run.trainer.state_in_place();
    EXPECT_LT(log.bytes_received(), run.model.length());
  }
  run.trainer.step();
  EXPECT_NE(run.trainer.digest(), first);
  run.trainer.restore(start);
  EXPECT_EQ(run.trainer.digest(), first);
}

/// Changes nothing, and runs an action in its backward pass.
class OnBackward : public nn::Layer {
 public:
  explicit OnBackward(std::function<void()> action) : action_(std::move(action)) {}
  LastingView forward(const ConstView& input, nn::Context& /*context*/) const override {
    return input;
  }
  LastingView backward(const ConstView& gradient, nn::Context& /*context*/) const override {
    action_();
    return gradient;
  }

 private:
  std::function<void()> action_;
};

TEST(Layouts, BetweenHostsTheFirstStageSendsBucketsDuringItsBackwardPass) {
  setenv("LOCKSTEP_PRETEND_HOSTS", "abcd", 1);
  on_ranks(4, [](Group& world) {
    const CallLog log(world);
    bool sent_early = false;
    const auto digest_of = [&](const Group& group, const TrainerOptions& options) {
      const std::ptrdiff_t before = std::ranges::count_if(log.calls(), &Call::is_async);
      const auto look = [&] {
        sent_early = std::ranges::count_if(log.calls(), &Call::is_async) > before;
      };
      Divided run(group,
                  nn::Sequential(nn::Embedding(11, 200), OnBackward(look), nn::Linear(200, 200),
                                 nn::Linear(200, 200), nn::Linear(200, 11)),
                  options);
      run.trainer.step();
      return run.trainer.digest();
    };
    const std::string expected = digest_of(world.subgroup({world.rank()}), {});
    for (const std::string& sync : sync_strategies()) {
      EXPECT_EQ(digest_of(world, {.sync = sync, .pipeline_parallel = 2}), expected) << sync;
      EXPECT_EQ(sent_early, world.rank() < 2) << sync;
    }
  });
  unsetenv("LOCKSTEP_PRETEND_HOSTS");
}

LOCKSTEP_TEST(Layouts, OneThatCannotWorkIsRefusedWithOneThatCan, 6) {
  const auto refusal = [&](auto root, const TrainerOptions& options, const Phrases& phrases) {
    return is_error(error_from([&] { Divided(world, std::move(root), options); }), ErrorKind::input,
                    phrases);
  };
  EXPECT_TRUE(
      refusal(small_llama(), {.tensor_parallel = 3}, {"the model has 2", "tensor_parallel = 2"}));
  EXPECT_TRUE(
      refusal(small_llama(), {.tensor_parallel = 2, .pipeline_parallel = 4},
              {"takes 8 ranks, but there are 6", "tensor_parallel = 2", "pipeline_parallel = 3"}));
  // The sum needs the first block's input, so no stage can begin within the branch.
  EXPECT_TRUE(
      refusal(nn::Sequential(nn::Embedding(11, 11),
                             nn::Residual(nn::Sequential(nn::Linear(11, 3), nn::Linear(3, 11)))),
              {.pipeline_parallel = 3}, {"only into 2", "pipeline_parallel = 2"}));
}

TEST(Layouts, RanksThatDifferInTheirsAreTold) {
  const JobOutcome outcome = run_job(2, [](Group& world) {
    Divided(world, small_llama(), {.pipeline_parallel = 1 + world.rank()});
  });
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::mismatch, {"differ in the number of stages"}));
}

TEST(Layouts, RanksThatBeginWithOtherWeightsAreTold) {
  const JobOutcome outcome = run_job(2, [](Group& world) {
    Divided(world, nn::Embedding(11, 11, nn::init::constant(static_cast<float>(world.rank()))),
            {.sync = "fully-sharded"});
  });
  EXPECT_TRUE(is_error(outcome.failure, ErrorKind::mismatch, {"differ in the initial weights"}));
}

TEST(Layouts, TheRanksOfAReplicaMustGiveItTheSameInput) {
  for (const int tensor : {1, 2}) {
    const JobOutcome outcome = run_job(2, [&](Group& world) {
      const Divided run(world, small_llama(),
                        {.tensor_parallel = tensor, .pipeline_parallel = 3 - tensor});
      const Tensor tokens = Tensor::full({1, 3}, world.rank(), DType::int64);
      nn::Context context;
      run.model.forward(tokens, context);
    });
    EXPECT_TRUE(is_error(outcome.failure, ErrorKind::mismatch, {"different inputs"}));
  }
}

TEST(Layouts, AReportNamesTheLineThatCalledGenerate) {
  const JobOutcome outcome = run_job(2, [](Group& world) {
    const Divided run(world, small_llama(), {.tensor_parallel = 2});
    if (world.rank() == 0) return world.barrier();
    nn::generate(run.model, {1}, {.count = 1, .context = 8}, [](std::int64_t) {});
  });
  const std::string report = outcome.failure ? outcome.failure->what() : "";
  EXPECT_THAT(report, HasSubstr("layouts_test.cc:"));
  EXPECT_THAT(report, Not(HasSubstr("generate.cc")));
}

TEST(Layouts, ACallFromTheCallbackOfGenerateKeepsItsOwnLine) {
  const auto line = std::source_location::current().line() + 2;
  const JobOutcome outcome = run_job(2, [](Group& world) {
    const auto use = [&](std::int64_t) { world.barrier(); };
    if (int count = 0; world.rank() == 0) return world.all_reduce(count);
    nn::generate(nn::Model(small_llama(), 1), {1}, {.count = 1, .context = 8}, use);
  });
  EXPECT_THAT(outcome.failure ? outcome.failure->what() : "",
              HasSubstr(fmt::format("layouts_test.cc:{}", line)));
}

TEST(Layouts, SurvivorsChooseOneThatFitsAndEndWithTheSameDigest) {
  const auto train = [](Group& world, const TrainerOptions& layout, int lost) {
    TrainerOptions options = layout;
    options.epochs = 9;
    Divided run(world, small_llama(), options);
    if (world.rank() == lost && restarts_so_far() == 0) {
      detail::before_each_call(world, [&] {
        if (run.trainer.progress().steps == 5) raise(SIGKILL);
      });
    }
    const RunResult result = TrainingRun(world, {.checkpoint_every = 4}).fit(run.trainer);
    if (world.rank() == 0) fmt::print("{}\n", result.digest);
  };
  const RunOptions may_regroup{.job = {.min_world_size = 1}};
  const JobOutcome alone = run_job(1, [&](Group& world) { train(world, {}, -1); }, may_regroup);
  const JobOutcome outcome = run_job(
      4, [&](Group& world) { train(world, {.tensor_parallel = 2, .pipeline_parallel = 2}, 0); },
      may_regroup);
  EXPECT_EQ(outcome.status, 0) << outcome.log;
  EXPECT_EQ(outcome.ranks[1].out, alone.ranks[0].out);
  EXPECT_TRUE(
      says(outcome.ranks[1].err, {"layout: 3 fully sharded replicas", "resuming after step"}));
}

/// Does something to the values between the two Linears of a pair.
class Between : public nn::Module {
 public:
  using Action = std::function<nn::Value(const nn::Value& sliced, const nn::Value& gain)>;
  explicit Between(Action action) : action_(std::move(action)) {}
  nn::Value forward(nn::Value x) const override { return second_(action_(first_(x), gain_)); }

 private:
  Action action_;
  const nn::Layer& first_ = add_child("first", nn::Linear(3, 12, {.output_slices = {2, 3}}));
  const nn::Parameter& gain_ = add_parameter("gain", {1}, nn::init::constant(1));
  const nn::Layer& second_ = add_child("second", nn::Linear(12, 3, {.input_slices = {2, 3}}));
};

TEST(Slices, WhatWouldMixThemIsRefusedOnOneRankToo) {
  using X = const nn::Value&;
  const auto refused = [](auto root, const Phrases& phrases) {
    const Tensor x = random_tensor({2, 3}, 1);
    nn::Context context;
    return refuses([&] { nn::Model(std::move(root)).forward(x, context); }, phrases);
  };
  EXPECT_TRUE(refused(Between([](X x, X) { return softmax(x); }), {"softmax cannot take axis -1"}));
  EXPECT_TRUE(refused(Between([](X x, X) { return x - mean(x, 1, nn::keep_axis); }), {"mean"}));
  EXPECT_TRUE(refused(Between([](X x, X gain) { return x * gain; }), {"not sliced"}));
  EXPECT_TRUE(refused(Between([](X x, X) { return x * nn::Value::constant(Tensor::ones({12})); }),
                      {"a constant cannot differ"}));
  EXPECT_TRUE(refused(Between([](X x, X) { return x.unflatten(1, 6).flatten(); }), {"reshaped"}));
  EXPECT_TRUE(
      refused(Between([](X x, X) { return x.unflatten(1, 4).transpose(1, 2).flatten(); }),
              {"\"second.weight\" takes an input with 4 units in 2 slices, but", "3 sections"}));
  const nn::LinearOptions first{.output_slices = {2}};
  const nn::LinearOptions second{.input_slices = {2}};
  EXPECT_TRUE(
      refused(nn::Sequential(nn::Linear(3, 4, first), nn::LayerNorm(4), nn::Linear(4, 3, second)),
              {"\"1.weight\" takes an input with no slices", "only Dropout"}));
  EXPECT_TRUE(refused(nn::Linear(3, 4, first), {"needs one with input_slices"}));
  EXPECT_TRUE(refused(nn::Linear(3, 4, second), {"output_slices"}));
  EXPECT_TRUE(refuses([] { nn::Linear(3, 4, {.output_slices = {3, 2}}); }, {"4 into 3 slices"}));
  EXPECT_TRUE(
      refuses([] { nn::Linear(4, 4, {.output_slices = {2}, .input_slices = {2}}); }, {"not both"}));
}

TEST(Slices, TheirProductsAreAddedByTheSumTree) {
  const nn::Model model(nn::Sequential(nn::Linear(2, 11, {.output_slices = {11}}),
                                       nn::Linear(11, 1, {.bias = false, .input_slices = {11}})));
  const Tensor x = random_tensor({1, 2}, 1);
  const Tensor terms = (matmul(x, model.parameter("0.weight").value().transpose()) +
                        model.parameter("0.bias").value()) *
                       model.parameter("1.weight").value();
  const float* const t = terms.data();
  nn::Context context;
  EXPECT_EQ(model.forward(x, context).at({0, 0}),
            (((t[0] + t[1]) + t[2]) + ((t[3] + t[4]) + t[5])) +
                (((t[6] + t[7]) + t[8]) + (t[9] + t[10])));
}

LOCKSTEP_TEST(Slices, TheParallelLinearsTakeALinearsOptionsAndGiveItsBits, 2) {
  const nn::LinearOptions first{
      .initial_weight = nn::init::normal(0, 1), .inputs_first = true, .output_slices = {2, 2}};
  const nn::LinearOptions second{.bias = false, .input_slices = {2, 2}};
  const auto results_of = [](const nn::Model& model) {
    const Tensor x = random_tensor({4, 5}, 1);
    nn::Context context;
    const Tensor y = clone(model.forward(x, context));
    Tensor gradient = Tensor::empty({model.length()});
    return std::pair(values_of(y), values_of(model.backward_to_input(y, context, gradient)));
  };
  EXPECT_EQ(
      results_of(nn::Model(nn::Sequential(nn::ColumnParallelLinear(world, 5, 14, first), nn::Tanh(),
                                          nn::RowParallelLinear(world, 14, 2, second)))),
      results_of(nn::Model(
          nn::Sequential(nn::Linear(5, 14, first), nn::Tanh(), nn::Linear(14, 2, second)))));
}

}  // namespace
}  // namespace lockstep::testing
