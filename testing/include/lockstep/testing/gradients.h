#pragma once

#include <concepts>
#include <memory>

#include <gtest/gtest.h>

#include <lockstep/nn/layer.h>
#include <lockstep/nn/loss.h>

namespace lockstep::testing {

/// Whether a layer's backward is the derivative of its forward, by finite differences on the CPU:
///
///     EXPECT_TRUE(check_gradients(Scale(5), {3, 5}));
///
/// It tries a random input of that shape, in training mode, with the parameters moved off their
/// initial values, and up to 500 elements of each array. `tolerance` is relative to the slope or,
/// if that is below 1, to the array's steepest. A failure names the first wrong element.
::testing::AssertionResult check_gradients(std::unique_ptr<nn::Layer> layer,
                                           const Shape& input_shape, double tolerance = 2e-3);

/// The same at an input of your own, for a layer that does not take any value, or takes tokens.
::testing::AssertionResult check_gradients_at(std::unique_ptr<nn::Layer> layer,
                                              const ConstView& input, double tolerance = 2e-3);

template <std::derived_from<nn::Layer> Layer>
::testing::AssertionResult check_gradients(Layer layer, const Shape& input_shape,
                                           double tolerance = 2e-3) {
  return check_gradients(std::make_unique<Layer>(std::move(layer)), input_shape, tolerance);
}

template <std::derived_from<nn::Layer> Layer>
::testing::AssertionResult check_gradients_at(Layer layer, const ConstView& input,
                                              double tolerance = 2e-3) {
  return check_gradients_at(std::make_unique<Layer>(std::move(layer)), input, tolerance);
}

/// The same for a loss, at a model's `output`.
::testing::AssertionResult check_loss_gradient(const nn::Loss& loss, const ConstView& output,
                                               const ConstView& target, double tolerance = 2e-3);

}  // namespace lockstep::testing
