#include <lockstep/nn/nn.h>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

/// The gradient of the input, given that of the output.
Tensor input_slope(const nn::Model& model, const ConstView& input, const ConstView& slope,
                   const View& gradient) {
  nn::Context context;
  model.forward(input, context);
  return clone(model.backward_to_input(slope, context, gradient));
}

LOCKSTEP_TEST(AllGatherLayer, GivesTheGradientOfTheMeanOfAllRanksLosses, 3) {
  for (const int axis : {0, 1, -1}) {
    const Shape shape{2, 4, 5};
    const Shape joined = shape.with(axis, 3 * shape[axis]);
    const Tensor all = random_tensor(joined, 1);
    const Range own = share_of(joined[axis], 3, world.rank());
    const ConstView input = all.slice(axis, own.begin, own.end);
    const nn::Model model(nn::Sequential(nn::AllGather(world, axis), nn::Tanh()));
    nn::Context context;
    EXPECT_THAT(values_of(model.forward(input, context)), near(values_of(tanh(all)), 1e-6));

    // Rank r's loss is its output weighted by slice r of these.
    const Tensor weightings = random_tensor(joined.with_leading(3), 2);
    Tensor no_gradient = Tensor::empty({0});
    const Tensor expected =
        input_slope(nn::Model(nn::Tanh()), all, mean(weightings, 0), no_gradient);
    EXPECT_THAT(
        values_of(input_slope(model, input, weightings.select(0, world.rank()) / 3, no_gradient)),
        near(values_of(expected.slice(axis, own.begin, own.end)), 1e-6));
  }
}

void expect_the_slices_of_two_linears(const Group& group) {
  const nn::Model alone(nn::Sequential(nn::Linear(5, 7), nn::GELU(), nn::Linear(7, 4)), 9);
  const nn::Model model(nn::Sequential(nn::ColumnParallelLinear(group, 5, 7), nn::GELU(),
                                       nn::RowParallelLinear(group, 7, 4)),
                        9);
  const Tensor x = random_tensor({2, 3, 5}, 1);
  const Tensor slope = random_tensor({2, 3, 4}, 2);
  nn::Context context;
  const std::vector<double> output = values_of(alone.forward(x, context));
  EXPECT_THAT(values_of(model.forward(x, context)), near(output, 1e-6));

  Tensor whole = Tensor::empty(alone.weights().shape());
  Tensor part = Tensor::empty(model.weights().shape());
  EXPECT_THAT(values_of(input_slope(model, x, slope, part)),
              near(values_of(input_slope(alone, x, slope, whole)), 1e-6));
  const Range own = share_of(7, group.size(), group.rank());
  for (const auto& [name, axis] :
       {std::pair{"0.weight", 0}, {"0.bias", 0}, {"2.weight", 1}, {"2.bias", -1}}) {
    const auto slice = [&, cut = axis](const ConstView& all) {
      return cut < 0 ? all : all.slice(cut, own.begin, own.end);
    };
    EXPECT_TRUE(equal(model.parameter(name).value(), slice(alone.parameter(name).value()))) << name;
    EXPECT_THAT(values_of(model.parameter(name).within(part.view())),
                near(values_of(slice(alone.parameter(name).within(whole.view()))), 1e-5))
        << name;
  }
}

LOCKSTEP_TEST(ParallelLinear, IsOneProcesssLinearAtAnyGroupSize, 4) {
  expect_the_slices_of_two_linears(world);
  expect_the_slices_of_two_linears(world.split(world.rank() == 1 ? 0 : 1, -world.rank()));
}

LOCKSTEP_TEST(ParallelLinear, RefusesWhatCannotBeDivided, 3) {
  EXPECT_TRUE(refuses([&] { nn::ColumnParallelLinear(world, 5, 2); }, {"width of 2 among 3"}));
  EXPECT_TRUE(refuses([&] { nn::RowParallelLinear(world, 2, 5); }, {"width of 2 among 3"}));
  EXPECT_TRUE(refuses([&] { nn::RowParallelLinear(world.split(-1), 5, 5); }, {"member"}));
}

}  // namespace
}  // namespace lockstep::testing
