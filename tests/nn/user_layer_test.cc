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

/// Keeps its input and a temporary in members, and sums over samples by itself.
class Squares : public nn::Layer {
 public:
  LastingView forward(const ConstView& x, nn::Context& context) const override {
    input_ = x;
    copy_ = copy(x, context.allocate(x.shape()));
    return copy(x * x * gain_.value(), context.allocate(x.shape()));
  }
  LastingView backward(const ConstView& dy, nn::Context& context) const override {
    sum(dy * input_ * copy_, 0, context.gradient(gain_));
    return context.keep(2 * dy * input_ * gain_.value());
  }

 private:
  const nn::Parameter& gain_ = add_parameter("gain", {8}, nn::init::constant(1));
  mutable ConstView input_;
  mutable ConstView copy_;
};

/// y = x + body(x). It says that it takes many micro-batches, whatever its body does.
class OwnResidual : public nn::Layer {
 public:
  explicit OwnResidual(auto body) : body_(add_child("body", std::move(body))) {}
  LastingView forward(const ConstView& x, nn::Context& context) const override {
    return context.keep(x + body_.forward(x, context));
  }
  LastingView backward(const ConstView& dy, nn::Context& context) const override {
    return context.keep(dy + body_.backward(dy, context));
  }
  bool takes_many_micro_batches() const override { return true; }

 private:
  const nn::Layer& body_;
};

/// Of 40 samples. Expects the same from two micro-batches in one pass as from a pass for each.
Tensor gradient_in_two_parts(const nn::Model& model, const Tensor& x = random_tensor({40, 8}, 1)) {
  const auto gradient_of = [&](std::int64_t begin, std::int64_t end, const nn::Pass& pass = {}) {
    nn::Context context;
    Tensor gradient = Tensor::empty(model.weights().shape());
    model.backward(model.forward(x.slice(0, begin, end), context, pass), context, gradient);
    return gradient;
  };
  const std::array<std::int64_t, 2> ends{19, 40};
  Tensor gradient = gradient_of(0, 19) + gradient_of(19, 40);
  EXPECT_EQ(fingerprint(gradient_of(0, 40, {.micro_batch_ends = ends})), fingerprint(gradient));
  return gradient;
}

TEST(UserLayer, ASlowOneMayCountOnItsLatestCallEvenInsideAFastOne) {
  const auto layers = [](auto middle) {
    return nn::Sequential(nn::Linear(8, 8), nn::Tanh(), std::move(middle), nn::Linear(8, 8),
                          nn::Sigmoid(), nn::Linear(8, 8));
  };
  EXPECT_TRUE(check_gradients(layers(Squares()), {3, 8}));
  gradient_in_two_parts(nn::Model(layers(Squares())));
  gradient_in_two_parts(nn::Model(layers(OwnResidual(Squares()))));
}

TEST(UserLayer, NestedResidualsAddAsHandWrittenOnesDo) {
  const auto body = [](auto inner) { return nn::Sequential(std::move(inner), nn::Linear(8, 8)); };
  const nn::Model built_in(
      nn::Sequential(nn::Linear(8, 8), nn::Residual(body(nn::Residual(nn::Linear(8, 8))))));
  const nn::Model own(
      nn::Sequential(nn::Linear(8, 8), OwnResidual(body(OwnResidual(nn::Linear(8, 8))))));
  EXPECT_TRUE(equal(gradient_in_two_parts(built_in), gradient_in_two_parts(own)));
}

TEST(UserLayer, OneThatDerivesFromAnActivationMayComeFirstAndMayGiveTokens) {
  struct Crop : nn::Tanh {
    using Tanh::forward;
    const nn::Parameter& unused = add_parameter("unused", {1}, nn::init::constant(0));
    LastingView forward(const ConstView& x, nn::Context& /*context*/) const override {
      return x.slice(1, 0, 2);
    }
    LastingView backward(const ConstView& dy, nn::Context& context) const override {
      fill(context.gradient(unused), 1);
      return dy;
    }
  };
  const nn::Model model(nn::Sequential(Crop(), nn::Embedding(2, 3)));
  EXPECT_EQ(gradient_in_two_parts(model, Tensor::ones({40, 3}, DType::int64)).at({0}), 2);
}

}  // namespace
}  // namespace lockstep::testing
