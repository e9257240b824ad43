// Every backward against central differences of its forward.
#include <cmath>
#include <functional>
#include <numeric>

#include <lockstep/nn/nn.h>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

constexpr float nudge = 0.01F;
constexpr double gradient_tolerance = 2e-3;

/// The largest gap between `gradient` and the slopes of `value` in the elements of `x`.
double worst_gap(const View& x, const ConstView& gradient, const std::function<double()>& value) {
  const std::vector<double> claimed = values_of(gradient);
  double worst = 0;
  for (std::int64_t i = 0; i < x.elements(); ++i) {
    float& element = x.data<float>()[i];
    const float original = element;
    const float above = element = original + nudge;
    const double high = value();
    const float below = element = original - nudge;
    const double low = value();
    element = original;
    const double slope = (high - low) / (above - below);
    const double gap = std::abs(slope - claimed.at(i)) / std::max(1.0, std::abs(slope));
    if (!(gap <= worst)) worst = std::isnan(gap) ? 1e9 : gap;
  }
  return worst;
}

/// Over the input and every parameter, for a random weighting of the outputs.
template <class Layer>
double worst_gap(Layer layer, const Shape& input_shape) {
  nn::Model model(std::move(layer), 1);
  model.weights() += 0.3F * random_tensor(model.weights().shape(), 2);
  Tensor input = random_tensor(input_shape, 3);
  map([](float x) { return x + std::copysign(0.1F, x); }, input, input);  // Away from ReLU's kink.

  const nn::Pass pass{.training = true, .seed = 4, .step = 5, .first_sample = 6};
  nn::Context context;
  const Tensor weighting = random_tensor(model.forward(input, context, pass).shape(), 7);
  Tensor gradient = Tensor::full(model.weights().shape(), std::nan(""));
  const Tensor input_gradient = clone(model.backward_to_input(weighting, context, gradient));

  // The shortcut that skips the input's gradient must give the same for the parameters.
  Tensor shortcut = Tensor::full(gradient.shape(), std::nan(""));
  model.forward(input, context, pass);
  model.backward(weighting, context, shortcut);
  EXPECT_TRUE(equal(shortcut, gradient));

  const auto value = [&] {
    const std::vector<double> output = values_of(model.forward(input, context, pass));
    return std::inner_product(output.begin(), output.end(), weighting.data(), 0.0);
  };
  return std::max(worst_gap(input, input_gradient, value),
                  worst_gap(model.weights(), gradient, value));
}

double worst_gap(const nn::Loss& loss, const Shape& output_shape, const ConstView& target) {
  Tensor output = random_tensor(output_shape, 8);
  nn::Context context;
  const ConstView gradient = loss.compute(output, target, context).gradient;
  return worst_gap(output, gradient,
                   [&] { return sum(loss.compute(output, target, context).losses); });
}

TEST(Gradients, Linear) {
  EXPECT_LT(worst_gap(nn::Linear(5, 3), {4, 5}), gradient_tolerance);
  EXPECT_LT(worst_gap(nn::Linear(3, 1), {2, 4, 3}), gradient_tolerance);
}
TEST(Gradients, ReLU) { EXPECT_LT(worst_gap(nn::ReLU(), {4, 9}), gradient_tolerance); }
TEST(Gradients, GELU) { EXPECT_LT(worst_gap(nn::GELU(), {4, 9}), gradient_tolerance); }
TEST(Gradients, Tanh) { EXPECT_LT(worst_gap(nn::Tanh(), {4, 9}), gradient_tolerance); }
TEST(Gradients, Sigmoid) { EXPECT_LT(worst_gap(nn::Sigmoid(), {4, 9}), gradient_tolerance); }
TEST(Gradients, Dropout) { EXPECT_LT(worst_gap(nn::Dropout(0.4F), {4, 9}), gradient_tolerance); }

TEST(Gradients, LayerNorm) {
  EXPECT_LT(worst_gap(nn::LayerNorm(7), {4, 7}), gradient_tolerance);
  EXPECT_LT(worst_gap(nn::LayerNorm(19, 0.5F), {2, 2, 19}), gradient_tolerance);
}

TEST(Gradients, Sequential) {
  EXPECT_LT(worst_gap(nn::Sequential(), {2, 3}), gradient_tolerance);
  EXPECT_LT(
      worst_gap(nn::Sequential(nn::Linear(4, 6), nn::Tanh(), nn::Dropout(0.3F), nn::Linear(6, 2)),
                {3, 4}),
      gradient_tolerance);
}

TEST(Gradients, Residual) {
  const auto block = [] {
    return nn::Residual(nn::Sequential(nn::LayerNorm(5), nn::Linear(5, 5), nn::GELU()));
  };
  EXPECT_LT(worst_gap(block(), {3, 5}), gradient_tolerance);
  EXPECT_LT(worst_gap(nn::Sequential(block(), block()), {3, 5}), gradient_tolerance);
}

TEST(Gradients, CrossEntropy) {
  EXPECT_LT(worst_gap(nn::CrossEntropy(), {3, 4}, Tensor::of({3}, {3, 0, 1}, DType::int64)),
            gradient_tolerance);
}

TEST(Gradients, MeanSquaredError) {
  EXPECT_LT(worst_gap(nn::MeanSquaredError(), {3, 4}, random_tensor({3, 4}, 9)),
            gradient_tolerance);
  EXPECT_LT(worst_gap(nn::MeanSquaredError(), {3, 1}, random_tensor({3}, 9)), gradient_tolerance);
}

/// A user's layer, y = gain x^2, whose backward is right if `factor` is 2.
class ScaledSquare : public nn::Layer {
 public:
  ScaledSquare(std::int64_t features, float factor)
      : gain_(add_parameter("gain", {features}, nn::constant(1))), factor_(factor) {}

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
  EXPECT_LT(worst_gap(nn::Sequential(nn::Linear(3, 4), ScaledSquare(4, 2)), {5, 3}),
            gradient_tolerance);
  EXPECT_GT(worst_gap(nn::Sequential(nn::Linear(3, 4), ScaledSquare(4, 2.02F)), {5, 3}),
            gradient_tolerance);
}

}  // namespace
}  // namespace lockstep::testing
