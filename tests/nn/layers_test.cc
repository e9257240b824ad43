// Forward passes. Expected values with several digits are PyTorch's, in float64.
#include <cmath>

#include <lockstep/nn/nn.h>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

template <class Layer>
Tensor output_of(Layer layer, const ConstView& input, const nn::Pass& pass = {}) {
  nn::Context context;
  return clone(nn::Model(std::move(layer)).forward(input, context, pass));
}

TEST(Layers, ActivationsAndLayerNormMatchPyTorch) {
  const Tensor x = Tensor::of({1, 4}, {-2, -0.5, 0, 1.5});
  EXPECT_THAT(values_of(output_of(nn::ReLU(), x)), ElementsAre(0, 0, 0, 1.5));
  EXPECT_THAT(values_of(output_of(nn::GELU(), x)),
              near({-0.04550026, -0.1542688, 0, 1.399789}, 1e-6));
  EXPECT_THAT(values_of(output_of(nn::Tanh(), x)),
              near({-0.9640276, -0.4621172, 0, 0.9051483}, 1e-6));
  EXPECT_THAT(values_of(output_of(nn::Sigmoid(), x)),
              near({0.1192029, 0.3775407, 0.5, 0.8175745}, 1e-6));
  EXPECT_THAT(values_of(output_of(nn::LayerNorm(4), x)),
              near({-1.399996, -0.1999994, 0.1999994, 1.399996}, 1e-6));
}

TEST(Layers, ExtremeInputsStayFiniteAndNanIsNotHidden) {
  const Tensor x = Tensor::of({1, 2}, {-1e4, 1e4});
  EXPECT_THAT(values_of(output_of(nn::Sigmoid(), x)), ElementsAre(0, 1));
  EXPECT_THAT(values_of(output_of(nn::GELU(), x)), ElementsAre(0, 1e4));
  EXPECT_THAT(values_of(output_of(nn::LayerNorm(2), Tensor::full({1, 2}, 1e4))), ElementsAre(0, 0));
  EXPECT_TRUE(std::isnan(output_of(nn::ReLU(), Tensor::full({1, 1}, std::nan(""))).at({0, 0})));
}

TEST(Layers, LinearHasPyTorchsLayout) {
  nn::Model model(nn::Linear(3, 2));
  copy(Tensor::of({8}, {1, 2, 3, 4, 5, 6, 10, 20}), model.weights());
  EXPECT_EQ(model.parameter("weight").shape(), (Shape{2, 3}));
  nn::Context context;
  const Tensor x = Tensor::of({1, 3}, {1, 0, -1});
  EXPECT_THAT(values_of(model.forward(x, context)), ElementsAre(8, 18));
  EXPECT_EQ(model.forward(x.slice(0, 0, 0), context).shape(), (Shape{0, 2}));
}

TEST(Layers, LinearStartsUniformWithinOneOverRootFanIn) {
  const nn::Model model(nn::Linear(100, 2000), 1);
  for (const nn::Parameter* parameter : model.parameters()) {
    const ConstView value = parameter->value();
    EXPECT_NEAR(min(value), -0.1, 1e-3);
    EXPECT_NEAR(max(value), 0.1, 1e-3);
    EXPECT_NEAR(mean(abs(value)), 0.05, 2e-3);
  }
}

TEST(Layers, ResidualAddsItsInput) {
  const Tensor x = Tensor::of({1, 2}, {-1, 2});
  EXPECT_THAT(values_of(output_of(nn::Residual(nn::ReLU()), x)), ElementsAre(-1, 4));
  EXPECT_THAT(values_of(output_of(nn::Residual(nn::Residual(nn::ReLU())), x)), ElementsAre(-2, 6));
}

TEST(Layers, DropoutDropsItsShareAndKeepsTheMeanInTrainingOnly) {
  const Tensor ones = Tensor::ones({200, 100});
  const Tensor dropped = output_of(nn::Dropout(0.75F), ones, {.training = true});
  EXPECT_THAT(values_of(dropped), Each(::testing::AnyOf(0, 4)));
  EXPECT_NEAR(mean(dropped), 1, 0.04);
  EXPECT_TRUE(equal(output_of(nn::Dropout(0.75F), ones), ones));
}

TEST(Layers, ADropoutMaskFollowsTheSampleAndNotTheCut) {
  const Tensor ones = Tensor::ones({6, 51});
  const auto mask = [&](std::int64_t rows, const nn::Pass& pass) {
    return output_of(nn::Dropout(0.5F), ones.slice(0, 0, rows), pass);
  };
  const Tensor whole = mask(6, {.training = true});
  EXPECT_TRUE(equal(mask(2, {.training = true, .first_sample = 3}), whole.slice(0, 3, 5)));
  EXPECT_FALSE(equal(whole.select(0, 0), whole.select(0, 1)));
  EXPECT_FALSE(equal(mask(6, {.training = true, .step = 1}), whole));
  EXPECT_FALSE(equal(mask(6, {.training = true, .seed = 1}), whole));
  // Two layers with one mask would keep half of the elements, not a quarter.
  const Tensor twice =
      output_of(nn::Sequential(nn::Dropout(0.5F), nn::Dropout(0.5F)), ones, {.training = true});
  EXPECT_NEAR(mean(twice) / 4, 0.25, 0.08);
}

TEST(Layers, ALoopThatGivesNoStepStillGetsANewDropoutMaskEachTime) {
  const Tensor ones = Tensor::ones({2, 50});
  const nn::Model model(nn::Dropout(0.5F));
  for (int step = 0; step < 3; ++step) {
    nn::Context context;
    model.forward(ones, context);  // An evaluation is no step.
    EXPECT_TRUE(equal(model.forward(ones, context, {.training = true}),
                      output_of(nn::Dropout(0.5F), ones, {.training = true, .step = step})));
  }
}

TEST(Layers, RefuseShapesAndSettingsThatCannotWork) {
  const Tensor x = Tensor::zeros({4, 5});
  EXPECT_TRUE(refuses([&] { output_of(nn::Linear(3, 2), x); }, {"Linear", "[2, 3]", "[4, 5]"}));
  EXPECT_TRUE(refuses([&] { output_of(nn::LayerNorm(3), x); }, {"LayerNorm", "[3]", "[4, 5]"}));
  EXPECT_TRUE(refuses([&] { output_of(nn::Residual(nn::Linear(5, 1)), x); }, {"[4, 5]", "[4, 1]"}));
  EXPECT_TRUE(refuses([] { const nn::Linear layer(0, 2); }, {"at least 1, not 0"}));
  EXPECT_TRUE(refuses([] { const nn::Dropout layer(1); }, {"probability"}));
}

TEST(Losses, CrossEntropyMatchesPyTorchAndDoesNotOverflow) {
  nn::Context context;
  const Tensor scores =
      Tensor::of({4, 3}, {1, 2, 3, 0.5, -1, 0, 1000, -1000, 0, -HUGE_VAL, 0, -HUGE_VAL});
  const auto result =
      nn::CrossEntropy().compute(scores, Tensor::of({4}, {2, 1, 1, 1}, DType::int64), context);
  EXPECT_THAT(values_of(result.losses), near({0.407606, 2.104131, 2000, 0}, 1e-6));
  EXPECT_THAT(values_of(result.gradient.select(0, 2)), ElementsAre(1, -1, 0));
}

TEST(Losses, MeanSquaredErrorAveragesWithinASample) {
  nn::Context context;
  const auto result = nn::MeanSquaredError().compute(Tensor::of({2, 2}, {1, 3, 0, 0}),
                                                     Tensor::of({2, 2}, {0, 0, 0, 2}), context);
  EXPECT_THAT(values_of(result.losses), ElementsAre(5, 2));
}

TEST(Losses, RefuseTargetsThatDoNotSuit) {
  nn::Context context;
  const Tensor output = Tensor::zeros({2, 2});
  const auto score = [&](const nn::Loss& loss, const Tensor& target) {
    loss.compute(output, target, context);
  };
  EXPECT_TRUE(refuses([&] { score(nn::CrossEntropy(), Tensor::zeros({3}, DType::int64)); },
                      {"[2, 2]", "int64[3]"}));
  EXPECT_TRUE(
      refuses([&] { score(nn::CrossEntropy(), Tensor::full({2}, 2, DType::int64)); }, {"class 2"}));
  // Broadcasting this would be silently wrong.
  EXPECT_TRUE(refuses([&] { score(nn::MeanSquaredError(), Tensor::zeros({2})); },
                      {"[2, 2]", "float32[2]"}));
}

}  // namespace
}  // namespace lockstep::testing
