// A user's layer can be made of the same kernels as the built-in ones, and has the same guarantees.
#include <array>

#include <lockstep/nn/nn.h>
#include <lockstep/testing/gradients.h>

#include "tests/nn/rms_norm.h"
#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

TEST(UserLayer, ARowKernelHasTheBitsOfTheSameFormulaOnTensors) {
  for (const std::int64_t width : {1, 15, 16, 257, 1000}) {
    const nn::Model model{RMSNorm(width)};
    const Tensor x = random_tensor({3, width}, 1);
    const Tensor scales = 1 / sqrt(mean(x * x, 1) + 1e-5F);
    nn::Context context;
    EXPECT_TRUE(equal(model.forward(x, context), x * scales.reshape({3, 1}) * model.weights()))
        << width;
  }
}

TEST(UserLayer, ItsGradientsAreRight) { EXPECT_TRUE(check_gradients(RMSNorm(19), {4, 19})); }

TEST(UserLayer, MicroBatchesThatShareAPassKeepTheirBits) {
  const nn::Model model(RMSNorm(40));
  const Tensor x = random_tensor({9, 40}, 1);
  const Tensor dy = random_tensor({9, 40}, 2);
  const auto gradient_of = [&](std::int64_t begin, std::int64_t end, const nn::Pass& pass = {}) {
    nn::Context context;
    Tensor gradient = Tensor::empty({40});
    model.forward(x.slice(0, begin, end), context, pass);
    model.backward(dy.slice(0, begin, end), context, gradient);
    return gradient;
  };
  const std::array<std::int64_t, 3> ends{2, 5, 9};
  EXPECT_TRUE(equal(gradient_of(0, 9, {.micro_batch_ends = ends}),
                    (gradient_of(0, 2) + gradient_of(2, 5)) + gradient_of(5, 9)));
}

}  // namespace
}  // namespace lockstep::testing
