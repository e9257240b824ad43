// Every backward against central differences of its forward.

#include <lockstep/nn/nn.h>
#include <lockstep/testing/gradients.h>

#include "tests/nn/layer_cases.h"
#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

TEST(Gradients, Linear) {
  EXPECT_TRUE(check_gradients(nn::Linear(5, 3), {4, 5}));
  EXPECT_TRUE(check_gradients(nn::Linear(3, 1), {2, 4, 3}));
}
TEST(Gradients, ReLU) { EXPECT_TRUE(check_gradients(nn::ReLU(), {4, 9})); }
TEST(Gradients, GELU) { EXPECT_TRUE(check_gradients(nn::GELU(), {4, 9})); }
TEST(Gradients, Tanh) { EXPECT_TRUE(check_gradients(nn::Tanh(), {4, 9})); }
TEST(Gradients, Sigmoid) { EXPECT_TRUE(check_gradients(nn::Sigmoid(), {4, 9})); }
TEST(Gradients, Dropout) { EXPECT_TRUE(check_gradients(nn::Dropout(0.4F), {4, 9})); }

TEST(Gradients, LayerNorm) {
  EXPECT_TRUE(check_gradients(nn::LayerNorm(7), {4, 7}));
  EXPECT_TRUE(check_gradients(nn::LayerNorm(19, {.epsilon = 0.5F}), {2, 2, 19}));
}

TEST(Gradients, Sequential) {
  EXPECT_TRUE(check_gradients(nn::Sequential(), {2, 3}));
  EXPECT_TRUE(check_gradients(
      nn::Sequential(nn::Linear(4, 6), nn::Tanh(), nn::Dropout(0.3F), nn::Linear(6, 2)), {3, 4}));
}

TEST(Gradients, Residual) {
  const auto block = [] {
    return nn::Residual(nn::Sequential(nn::LayerNorm(5), nn::Linear(5, 5), nn::GELU()));
  };
  EXPECT_TRUE(check_gradients(block(), {3, 5}));
  EXPECT_TRUE(check_gradients(nn::Sequential(block(), block()), {3, 5}));
}

TEST(Gradients, TheLayersForImagesAndSequences) {
  for (const LayerCase& one : layer_cases())
    EXPECT_TRUE(check_gradients_at(one.make(), *one.input)) << one.name;
}

TEST(Gradients, AWholeGptAndAWholeCnn) {
  EXPECT_TRUE(check_gradients_at(nn::make_gpt({.vocabulary = 7,
                                               .context = 6,
                                               .width = 8,
                                               .layers = 2,
                                               .heads = 2,
                                               .dropout = 0.2F,
                                               .deviation = 0.3F}),
                                 random_tokens({2, 5}, 7)));
  EXPECT_TRUE(check_gradients(nn::make_cnn({{6, 5, 2}, 3, {3, 4}, {5}, "tanh"}), {2, 6, 5, 2}));
}

TEST(Gradients, CrossEntropy) {
  EXPECT_TRUE(check_loss_gradient(nn::CrossEntropy(), random_tensor({2, 5, 4}, 8),
                                  random_tokens({2, 5}, 4)));
  EXPECT_TRUE(check_loss_gradient(nn::CrossEntropy(), random_tensor({3, 4}, 8),
                                  Tensor::of({3}, {3, 0, 1}, DType::int64)));
}

TEST(Gradients, MeanSquaredError) {
  EXPECT_TRUE(check_loss_gradient(nn::MeanSquaredError(), random_tensor({3, 4}, 8),
                                  random_tensor({3, 4}, 9)));
  EXPECT_TRUE(
      check_loss_gradient(nn::MeanSquaredError(), random_tensor({3, 1}, 8), random_tensor({3}, 9)));
}

/// A user's layer, y = gain x^2, whose backward is right if `factor` is 2.
class ScaledSquare : public nn::Layer {
 public:
  ScaledSquare(std::int64_t features, float factor)
      : gain_(add_parameter("gain", {features}, nn::init::constant(1))), factor_(factor) {}

  LastingView forward(const ConstView& input, nn::Context& context) const override {
    context.save(input);
    return map([](float x, float gain) { return gain * x * x; }, context.allocate(input.shape()),
               input, gain_.value());
  }

  LastingView backward(const ConstView& output_gradient, nn::Context& context) const override {
    const ConstView input = context.restore();
    const View work = context.allocate(input.shape());
    sum(map([](float dy, float x) { return dy * x * x; }, work, output_gradient, input), 0,
        context.gradient(gain_));
    return map([factor = factor_](float dy, float x, float gain) { return dy * factor * gain * x; },
               work, output_gradient, input, gain_.value());
  }

 private:
  const nn::Parameter& gain_;
  float factor_;
};

TEST(Gradients, AUsersLayerPassesIfRightAndFailsIfOnePercentOff) {
  EXPECT_TRUE(check_gradients(nn::Sequential(nn::Linear(3, 4), ScaledSquare(4, 2)), {5, 3}));
  EXPECT_TRUE(says(
      check_gradients(nn::Sequential(nn::Linear(3, 4), ScaledSquare(4, 2.02F)), {5, 3}).message(),
      {"the gradient of the input is wrong at element"}));
}

TEST(Gradients, KinksWithinTheNudgeAreNoFalseAlarm) {
  EXPECT_TRUE(
      check_gradients(nn::Sequential(nn::Linear(20, 30), nn::ReLU(), nn::Linear(30, 4)), {8, 20}));
  EXPECT_TRUE(check_gradients_at(nn::ReLU(), Tensor::of({1, 3}, {0.001, -0.0001, 0.005})));
}

/// y = x + shift, whose backward takes the mean over the samples where it needs their sum.
class AveragingShift : public nn::Layer {
 public:
  LastingView forward(const ConstView& input, nn::Context& context) const override {
    return context.keep(input + shift_.value());
  }
  LastingView backward(const ConstView& output_gradient, nn::Context& context) const override {
    mean(output_gradient, 0, context.gradient(shift_));
    return output_gradient;
  }

 private:
  const nn::Parameter& shift_ = add_parameter("shift", {4}, nn::init::constant(0));
};

TEST(Gradients, AWrongParameterIsNamed) {
  EXPECT_TRUE(
      says(check_gradients(nn::Sequential(nn::Linear(3, 4), AveragingShift()), {5, 3}).message(),
           {"\"1.shift\" is wrong at element 0"}));
}

/// y = x / 10000, whose backward has the factor that it is given.
class Shrink : public nn::Layer {
 public:
  explicit Shrink(float factor) : factor_(factor) {}
  LastingView forward(const ConstView& input, nn::Context& context) const override {
    return context.keep(input * 1e-4F);
  }
  LastingView backward(const ConstView& output_gradient, nn::Context& context) const override {
    return context.keep(output_gradient * factor_);
  }

 private:
  float factor_;
};

TEST(Gradients, SmallSlopesAreCheckedToo) {
  EXPECT_TRUE(check_gradients(Shrink(1e-4F), {3, 4}));
  EXPECT_FALSE(check_gradients(Shrink(0), {3, 4}));
}

}  // namespace
}  // namespace lockstep::testing
