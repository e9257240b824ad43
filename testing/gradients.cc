#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include <fmt/format.h>

#include <lockstep/nn/model.h>
#include <lockstep/testing/gradients.h>

namespace lockstep::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

constexpr std::int64_t most_elements = 500;
constexpr float nudge = 0.01F;
constexpr float small_nudge = nudge / 8;

Tensor random_like(const Shape& shape, std::uint64_t seed) {
  Tensor x = Tensor::empty(shape);
  RandomStream{seed}.normal(x);
  return x;
}

/// A weighted sum of outputs, and how far float32's rounding may have moved it.
struct Value {
  double sum;
  double noise;
};
using Function = std::function<Value()>;

Value dot(const ConstView& a, const ConstView& b) {
  const Tensor packed = clone(a);
  const double sum =
      std::inner_product(packed.data(), packed.data() + packed.elements(), b.data<float>(), 0.0,
                         std::plus(), [](double x, double y) { return x * y; });
  return {sum, 8 * std::numeric_limits<float>::epsilon() * norm(packed)};
}

/// Of `value` in `element`, between its two offsets.
double slope_between(float below, float above, float& element, const Function& value) {
  const float original = element;
  const double right = element = original + above;
  const double high = value().sum;
  const double left = element = original + below;
  const double low = value().sum;
  element = original;
  return (high - low) / (right - left);
}

AssertionResult check_slopes(const std::string& name, const View& x, const ConstView& gradient,
                             const Function& value, double tolerance) {
  if (gradient.shape() != x.shape())
    return AssertionFailure() << name << " has shape " << x.shape() << ", but its gradient has "
                              << gradient.shape();
  const std::int64_t count = std::min(x.elements(), most_elements);
  std::vector<std::int64_t> picked(count);
  for (std::int64_t i = 1; i < count; ++i) picked[i] = i * (x.elements() - 1) / (count - 1);
  double steepest = 0;
  for (const std::int64_t i : picked)
    steepest =
        std::max(steepest, std::abs(slope_between(-nudge, nudge, x.data<float>()[i], value)));
  const double noise = value().noise;
  for (const std::int64_t i : picked) {
    float& element = x.data<float>()[i];
    const double claimed = gradient.data<float>()[i];
    const auto fits = [&](float below, float above) {
      const double slope = slope_between(below, above, element, value);
      // Where all slopes are small, a backward of zero would otherwise pass.
      const double least = std::min(tolerance, (tolerance * steepest) + (noise / (above - below)));
      return std::abs(slope - claimed) <= std::max(least, tolerance * std::abs(slope));
    };
    // A kink, as ReLU's, may lie within the nudge. Then a smaller one, or one side, avoids it.
    if (fits(-nudge, nudge) || fits(-small_nudge, small_nudge) || fits(0, small_nudge) ||
        fits(-small_nudge, 0))
      continue;
    return AssertionFailure() << fmt::format(
               "the gradient of {} is wrong at element {}: backward gives {:.5g}, but forward's "
               "slope is {:.5g}",
               name, i, claimed, slope_between(-nudge, nudge, element, value));
  }
  return AssertionSuccess();
}

}  // namespace

AssertionResult check_gradients(std::unique_ptr<nn::Layer> layer, const Shape& input_shape,
                                double tolerance) {
  return check_gradients_at(std::move(layer), random_like(input_shape, 3), tolerance);
}

AssertionResult check_gradients_at(std::unique_ptr<nn::Layer> layer, const ConstView& input,
                                   double tolerance) {
  nn::Model model(std::move(layer), 1);
  if (model.communicates())
    return AssertionFailure()
           << "a layer that communicates cannot be checked alone; compare it with one process";
  // A gain of 1 or a bias of 0 would hide a term that is missing.
  model.weights() += 0.3F * random_like(model.weights().shape(), 2);
  Tensor x = to(input, Device::cpu);
  const nn::Pass pass{.training = true, .seed = 4, .step = 5, .first_sample = 6};
  nn::Context context;

  // The slopes are those of a random weighting of the outputs.
  const Tensor weighting = random_like(model.forward(x, context, pass).shape(), 7);
  const auto value = [&] { return dot(model.forward(x, context, pass), weighting); };
  Tensor gradient = Tensor::full(model.weights().shape(), std::nan(""));
  const Tensor input_gradient = clone(model.backward_to_input(weighting, context, gradient));
  if (!equal(x, input)) return AssertionFailure() << "the layer changes its input";
  if (const double first = value().sum; value().sum != first)
    return AssertionFailure() << "two forward passes of one input differ, or are NaN; take "
                                 "randomness from context.uniform";
  Tensor shortcut = Tensor::full(gradient.shape(), std::nan(""));
  model.backward(weighting, context, shortcut);

  AssertionResult result = x.dtype() == DType::int64
                               ? AssertionSuccess()  // Tokens have no slope.
                               : check_slopes("the input", x, input_gradient, value, tolerance);
  for (const nn::Parameter* parameter : model.parameters()) {
    const std::string name = '"' + parameter->name() + '"';
    const View weights = parameter->within(model.weights());
    if (result)
      result = check_slopes(name, weights, parameter->within(gradient.view()), value, tolerance);
    if (result && !equal(parameter->within(shortcut.view()), parameter->within(gradient.view())))
      result = AssertionFailure() << "backward_parameters and backward differ in the gradient of "
                                  << name;
  }
  return result;
}

AssertionResult check_loss_gradient(const nn::Loss& loss, const ConstView& output,
                                    const ConstView& target, double tolerance) {
  Tensor x = clone(output);
  nn::Context context;
  const nn::Loss::Result result = loss.compute(x, target, context);
  const Tensor ones = Tensor::ones(result.losses.shape());
  const auto value = [&] {
    nn::Context fresh;
    return dot(loss.compute(x, target, fresh).losses, ones);
  };
  return check_slopes("the output", x, clone(result.gradient), value, tolerance);
}

}  // namespace lockstep::testing
