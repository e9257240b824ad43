// Models that nobody designed: random graphs of operations, layers and blocks.
#include <random>

#include <lockstep/lockstep.h>
#include <lockstep/testing/gradients.h>

#include "tests/nn/layer_cases.h"
#include "tests/support/expect.h"
#include "tests/support/length.h"

namespace lockstep::testing {
namespace {

/// As the manual of the first releases wrote a layer. It sums over samples by itself.
class HandWrittenGain : public nn::Layer {
 public:
  LastingView forward(const ConstView& x, nn::Context& context) const override {
    context.save(x);
    return context.keep(x * gain_.value());
  }
  LastingView backward(const ConstView& dy, nn::Context& context) const override {
    sum(sum(dy * context.restore(), 0), 0, context.gradient(gain_));
    return context.keep(dy * gain_.value());
  }

 private:
  const nn::Parameter& gain_ = add_parameter("gain", {4}, nn::init::constant(1));
};

/// A hand-written layer that holds another, and draws its own random numbers again in `backward`.
class HandWrittenHolder : public nn::Layer {
 public:
  HandWrittenHolder(std::unique_ptr<nn::Layer> body, bool takes_many)
      : body_(add_child("body", std::move(body))), takes_many_(takes_many) {}
  LastingView forward(const ConstView& x, nn::Context& context) const override {
    return context.keep(body_.forward(x, context) * context.uniform(*this, x.shape()));
  }
  LastingView backward(const ConstView& dy, nn::Context& context) const override {
    const ConstView dx =
        body_.backward(context.keep(dy * context.uniform(*this, dy.shape())), context);
    context.done_with(body_);
    return dx;
  }
  bool takes_many_micro_batches() const override { return takes_many_; }

 private:
  const nn::Layer& body_;
  bool takes_many_;
};

/// From [n, 3, 4] to the same. Each step reads earlier values at random, with or without samples.
class RandomBlock : public nn::Module {
 public:
  RandomBlock(std::uint32_t seed, int depth) : seed_(seed) {
    std::mt19937 random(seed + 1);
    layers_ = {&add_child("linear", nn::Linear(4, 4)), &add_child("norm", nn::RMSNorm(4, 1)),
               &add_child("dropout", nn::Dropout(0.2F)), &add_child("gain", HandWrittenGain())};
    if (depth == 0) return;
    const auto block = [&] { return std::make_unique<RandomBlock>(random(), depth - 1); };
    layers_.push_back(&add_child("block", std::unique_ptr<nn::Layer>(block())));
    layers_.push_back(&add_child("holder", HandWrittenHolder(block(), random() % 2 == 0)));
  }

  nn::Value forward(nn::Value x) const override {
    std::mt19937 random(seed_);
    const auto pick = [&](const auto& among) { return among[random() % among.size()]; };
    std::vector<nn::Value> values{x};
    std::vector<nn::Value> weights{weight_};  // These have no samples.
    for (int step = 0; step < 7; ++step) {
      const nn::Value a = values.back();
      const nn::Value b = pick(values);
      const nn::Value w = pick(weights);
      if (random() % 3 == 0)
        weights.push_back(tanh(random() % 2 == 0 ? (*pick(layers_))(w) : w * w));
      values.push_back(random() % 2 == 0 ? (*pick(layers_))(a) : operation(random() % 10, a, b, w));
    }
    return tanh(values.back() + pick(values));
  }

 private:
  static nn::Value operation(std::uint64_t kind, const nn::Value& a, const nn::Value& b,
                             const nn::Value& w) {
    switch (kind) {
      case 0:
        return a * sigmoid(b) + w;
      case 1:
        return a / (2 + w * w) - b;
      case 2:
        return matmul(a, matmul(w.transpose(1, 2), w).select(0, 0)) / 3;
      case 3:
        return matmul(softmax(matmul(a, b.transpose(1, 2)), 1), w);
      case 4:
        return nn::concatenate({b.slice(2, 1, 4), mean(a, 2, nn::keep_axis)}, 2);
      case 5:
        return a - sum(b * w, 1, nn::keep_axis) / 3;
      case 6:
        return silu(a.reshape({-1, 2}) * w.flatten(0).slice(0, 0, 2)).reshape({-1, 3, 4});
      case 7:
        return a + normal_like(b) * uniform_like(w);
      case 8:
        return rotary(a.unflatten(2, 2)).flatten(2);
      default:
        return attention(a.unflatten(2, 2), b.unflatten(2, 2).slice(2, 0, 1),
                         a.unflatten(2, 2).slice(2, 1, 2), {.dropout = 0.1F})
            .flatten(2);
    }
  }

  std::uint32_t seed_;
  const nn::Parameter& weight_ = add_parameter("weight", {1, 3, 4}, nn::init::uniform(-1, 1));
  std::vector<const nn::Layer*> layers_;
};

std::uint32_t count_of_models() { return wants_long_runs() ? 300 : 12; }

TEST(RandomModels, HaveTheGradientsOfFiniteDifferencesManyTimes) {
  for (std::uint32_t seed = 0; seed < count_of_models(); ++seed)
    EXPECT_TRUE(check_gradients(RandomBlock(seed, 1), {2, 3, 4}, 1e-2)) << seed;
}

LOCKSTEP_TEST(RandomModels, HaveOneDigestAtEveryWorldSizeWithOrWithoutRecomputingManyTimes, 5) {
  const TensorDataset data(random_tensor({23, 3, 4}, 1), random_tensor({23, 3, 4}, 2));
  const Group alone = world.subgroup({world.rank()});
  const Group some = world.rank() < 2 ? world.subgroup({0, 1}) : world.subgroup({2, 3, 4});
  for (std::uint32_t seed = 0; seed < count_of_models(); ++seed) {
    const auto digest_on = [&](const Group& group, bool recompute, bool verify = false) {
      nn::Model model(RandomBlock(seed, 2), seed);
      const nn::MeanSquaredError loss;
      nn::AdamW optimizer;
      Trainer trainer(group, model, loss, optimizer, data,
                      {.batch_size = 5 + (seed % 13),
                       .micro_batches = 1 + (seed * 5 % 11),
                       .sync = sync_strategies().at(seed % 3),
                       .verify = verify,
                       .recompute = recompute});
      trainer.fit();
      return trainer.digest();
    };
    const std::string expected = digest_on(alone, false, world.rank() == 0);
    EXPECT_EQ(digest_on(some, world.rank() < 2), expected) << seed;
    EXPECT_EQ(digest_on(world, world.rank() % 2 == 0), expected) << seed;
  }
}

/// Sequences of six tokens, of which sample i has only the first i mod 7 as targets.
TensorDataset padded_sequences() {
  Tensor targets = random_tokens({11, 6}, 5);
  for (std::int64_t i = 0; i < 11; ++i) fill(targets.select(0, i).slice(0, i % 7, 6), -100);
  return TensorDataset::of_tokens(random_tokens({11, 6}, 4), std::move(targets));
}

LOCKSTEP_TEST(IgnoredTargets, EveryRealTokenOfTheBatchCountsTheSameAtAnyWorldSize, 3) {
  const TensorDataset data = padded_sequences();
  const nn::CrossEntropy loss({.ignore = -100});

  // The same tokens as samples of their own, with no padding.
  std::vector<std::int64_t> inputs;
  std::vector<std::int64_t> targets;
  for (std::int64_t i = 0; i < 66; ++i) {
    if (i % 6 >= i / 6 % 7) continue;
    inputs.push_back(random_tokens({66}, 4).data<std::int64_t>()[i]);
    targets.push_back(random_tokens({66}, 5).data<std::int64_t>()[i]);
  }
  const Shape real{std::ssize(inputs)};
  const TensorDataset plain =
      TensorDataset::of_tokens(Tensor::of(real, inputs), Tensor::of(real, targets));

  const auto step = [](const Group& group, const nn::Loss& its_loss, const Dataset& samples) {
    nn::Model model(nn::Embedding(4, 5));
    nn::SGD optimizer;
    Trainer trainer(group, model, its_loss, optimizer, samples, {.batch_size = samples.size()});
    const double before = trainer.evaluate(samples).loss;
    const Progress progress = trainer.step();
    std::vector<double> figures = values_of(trainer.gradient());
    figures.insert(figures.end(), {before, progress.batch_loss, progress.epoch_loss});
    return figures;
  };
  const Group alone = world.subgroup({world.rank()});
  EXPECT_EQ(step(world, loss, data), step(alone, loss, data));
  EXPECT_THAT(step(world, loss, data), near(step(alone, nn::CrossEntropy(), plain), 1e-6));
}

LOCKSTEP_TEST(IgnoredTargets, ABatchWithNoneLeftHasNoLossAndNoGradient, 2) {
  const TensorDataset data =
      TensorDataset::of_tokens(random_tokens({4, 3}, 4), Tensor::full({4, 3}, -100, DType::int64));
  const nn::CrossEntropy loss({.ignore = -100});
  nn::Model model(nn::Embedding(4, 5));
  nn::SGD optimizer;
  Trainer trainer(world, model, loss, optimizer, data, {});
  EXPECT_EQ(trainer.step().batch_loss, 0);
  EXPECT_THAT(values_of(trainer.gradient()), Each(0));
  EXPECT_TRUE(refuses([&] { trainer.evaluate(data); }, {"ignores every target"}));
}

}  // namespace
}  // namespace lockstep::testing
