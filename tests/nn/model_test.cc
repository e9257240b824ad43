#include <cmath>

#include <lockstep/nn/nn.h>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

nn::Model small_model(std::uint64_t seed = 0) {
  return nn::Model(nn::Sequential(nn::Linear(2, 3), nn::ReLU(),
                                  nn::Residual(nn::Sequential(nn::LayerNorm(3))), nn::Linear(3, 3)),
                   seed);
}

TEST(Model, ParametersAreNamedByPositionAndLieEndToEnd) {
  const nn::Model model = small_model();
  std::vector<std::string> names;
  const auto* next = model.weights().data<float>();
  for (const nn::Parameter* parameter : model.parameters()) {
    names.push_back(parameter->name());
    EXPECT_EQ(parameter->value().data<float>(), next);
    next += parameter->shape().elements();
  }
  EXPECT_THAT(names, ElementsAre("0.weight", "0.bias", "2.body.0.weight", "2.body.0.bias",
                                 "3.weight", "3.bias"));
  EXPECT_EQ(model.weights().elements(), 9 + 6 + 12);
  EXPECT_TRUE(refuses([&] { model.parameter("1.weight"); }, {"\"1.weight\""}));
}

TEST(Model, InitialWeightsFollowTheSeed) {
  EXPECT_TRUE(equal(small_model(1).weights(), small_model(1).weights()));
  EXPECT_FALSE(equal(small_model(1).weights(), small_model(2).weights()));
  const nn::Model twins(nn::Sequential(nn::Linear(3, 3), nn::Linear(3, 3)));
  EXPECT_FALSE(equal(twins.parameter("0.weight").value(), twins.parameter("1.weight").value()));
}

TEST(Model, ABackwardPassSaysFromWhereItsGradientIsFinal) {
  const nn::Model model = small_model();
  const Tensor input = random_tensor({4, 2}, 1);
  Tensor gradient = Tensor::full(model.weights().shape(), std::nan(""));
  nn::Context context;
  model.forward(input, context);
  std::vector<std::int64_t> firsts;
  model.backward(random_tensor({4, 3}, 2), context, gradient, [&](std::int64_t first) {
    firsts.push_back(first);
    EXPECT_FALSE(std::isnan(sum(gradient.slice(0, first, gradient.elements()))));
    EXPECT_TRUE(std::isnan(gradient.at({first - 1})));
  });
  EXPECT_THAT(firsts, ElementsAre(15, 9));
}

TEST(Model, AGradientThatAnEarlierLayerWritesIsNotFinalBeforeThat) {
  struct Owner : nn::Layer {
    const nn::Parameter& shared = add_parameter("shared", {2}, nn::init::constant(1));
    LastingView forward(const ConstView& x, nn::Context& /*context*/) const override { return x; }
    LastingView backward(const ConstView& dy, nn::Context& /*context*/) const override {
      return dy;
    }
  } owner;
  struct Borrower : nn::Layer {
    explicit Borrower(const nn::Parameter& others) : shared(others) {}
    const nn::Parameter& shared;
    LastingView forward(const ConstView& x, nn::Context& /*context*/) const override { return x; }
    LastingView backward(const ConstView& dy, nn::Context& context) const override {
      fill(context.gradient(shared), 1);
      return dy;
    }
  } borrower(owner.shared);
  const nn::Model model(nn::Sequential(std::move(borrower), std::move(owner)));
  const Tensor x = Tensor::ones({1, 2});
  Tensor gradient = Tensor::zeros({2});
  nn::Context context;
  model.forward(x, context);
  model.backward(x, context, gradient, [](std::int64_t first) { ADD_FAILURE() << first; });
  EXPECT_EQ(sum(gradient), 2);
}

TEST(Model, SeveralPassesCanBeInFlight) {
  const nn::Model model = small_model();
  const Tensor input = random_tensor({4, 2}, 1);
  const Tensor upstream = random_tensor({4, 3}, 2);
  Tensor alone = Tensor::empty(model.weights().shape());
  Tensor interleaved = Tensor::empty(alone.shape());
  nn::Context first;
  nn::Context second;
  model.forward(input, first);
  model.backward(upstream, first, alone);

  model.forward(input, first);
  const Tensor other = random_tensor({9, 2}, 3);
  model.forward(other, second);
  model.backward(upstream, first, interleaved);
  EXPECT_TRUE(equal(interleaved, alone));
}

TEST(Model, AContextReusesItsMemoryAndTakesStridedInput) {
  const nn::Model model = small_model();
  nn::Context context;
  const Tensor input = random_tensor({2, 8}, 1);
  const Tensor packed = clone(input.transpose());
  const ConstView output = model.forward(packed, context);
  const Tensor expected = clone(output);
  EXPECT_EQ(model.forward(packed.slice(0, 0, 5), context).data(), output.data());
  EXPECT_TRUE(equal(model.forward(input.transpose(), context), expected));
}

TEST(Model, RefusesABackwardPassThatDoesNotFit) {
  const nn::Model model = small_model();
  nn::Context context;
  const Tensor input = Tensor::zeros({4, 2});
  Tensor gradient = Tensor::empty(model.weights().shape());
  EXPECT_TRUE(refuses([&] { model.backward(Tensor::zeros({4, 3}), context, gradient); },
                      {"needs a forward pass"}));
  model.forward(input, context);
  EXPECT_TRUE(refuses([&] { model.backward(Tensor::zeros({1, 3}), context, gradient); },
                      {"[4, 3]", "[1, 3]"}));
  model.forward(input, context);
  EXPECT_TRUE(
      refuses([&] { model.backward(Tensor::zeros({4, 3}), context, gradient.slice(0, 0, 5)); },
              {"[27]", "[5]"}));
}

TEST(Model, RefusesAContextThatAnotherPassStillNeeds) {
  const nn::Model first(nn::Linear(2, 2));
  const nn::Model second(nn::Linear(2, 2));
  const Tensor x = Tensor::zeros({1, 2});
  Tensor gradient = Tensor::empty({6});
  nn::Context context;
  const ConstView output = first.forward(x, context);
  EXPECT_TRUE(refuses([&] { second.forward(output, context); }, {"another Context"}));
  EXPECT_TRUE(
      refuses([&] { second.backward(x, context, gradient); }, {"forward pass of its model"}));
}

/// y = 2 f(f(x)), which uses one child twice.
class Twice : public nn::Layer {
 public:
  LastingView forward(const ConstView& input, nn::Context& context) const override {
    return context.keep(2 * f_.forward(f_.forward(input, context), context));
  }
  LastingView backward(const ConstView& output_gradient, nn::Context& context) const override {
    return f_.backward(f_.backward(context.keep(2 * output_gradient), context), context);
  }

 private:
  const nn::Layer& f_ = add_child("f", nn::Linear(1, 1));
};

TEST(Model, RefusesALayerThatIsUsedTwiceInAPass) {
  nn::Model model{Twice()};
  fill(model.weights(), 1);
  const Tensor x = Tensor::ones({1, 1});
  Tensor gradient = Tensor::empty({2});
  nn::Context context;
  EXPECT_THAT(values_of(model.forward(x, context)), ElementsAre(6));
  EXPECT_TRUE(
      refuses([&] { model.backward(x, context, gradient); }, {"\"f.bias\" was asked for twice"}));
}

/// Changes its LayerNorm's input afterwards, and gives it a gradient with gaps.
class Meddling : public nn::Layer {
 public:
  LastingView forward(const ConstView& input, nn::Context& context) const override {
    const View own = copy(input, context.allocate(input.shape()));
    const ConstView output = norm_.forward(own, context);
    fill(own, 7);
    return output;
  }
  LastingView backward(const ConstView& output_gradient, nn::Context& context) const override {
    const View wide = context.allocate({2, 5});
    return norm_.backward(copy(output_gradient, wide.slice(1, 0, 3)), context);
  }

 private:
  const nn::Layer& norm_ = add_child("norm", nn::LayerNorm(3));
};

TEST(Model, ALayerNormNeedsNeitherItsInputLaterNorAPackedGradient) {
  const Tensor x = Tensor::of({2, 3}, {1, 2, 4, -3, 0, 9});
  const auto gradient_of = [&](const nn::Model& model) {
    nn::Context context;
    Tensor gradient = Tensor::empty({6});
    model.forward(x, context);
    model.backward(x, context, gradient);
    return values_of(gradient);
  };
  EXPECT_EQ(gradient_of(nn::Model(Meddling())), gradient_of(nn::Model(nn::LayerNorm(3))));
}

/// Saves and restores as many views as it is told, and never writes its gradient.
class Careless : public nn::Layer {
 public:
  Careless(int saves, int restores) : saves_(saves), restores_(restores) {
    add_parameter("forgotten", {1}, nn::init::constant(0));
  }
  LastingView forward(const ConstView& input, nn::Context& context) const override {
    for (int i = 0; i < saves_; ++i) context.save(input);
    return input;
  }
  LastingView backward(const ConstView& output_gradient, nn::Context& context) const override {
    for (int i = 0; i < restores_; ++i) context.restore();
    return output_gradient;
  }

 private:
  int saves_;
  int restores_;
};

TEST(Model, NamesTheSlipsInAUsersLayer) {
  const auto run_pass = [](int saves, int restores) {
    const nn::Model model(nn::Sequential(Careless(saves, restores)));
    const Tensor x = Tensor::zeros({1, 1});
    Tensor gradient = Tensor::empty({1});
    nn::Context context;
    model.backward(model.forward(x, context), context, gradient);
  };
  EXPECT_TRUE(refuses([&] { run_pass(1, 1); }, {"no gradient for \"0.forgotten\""}));
  EXPECT_TRUE(refuses([&] { run_pass(2, 1); }, {"saves more"}));
  EXPECT_TRUE(refuses([&] { run_pass(1, 2); }, {"restores more"}));
}

static_assert(!std::is_copy_constructible_v<nn::Parameter>);

TEST(Context, AfterAResetALossAloneUsesTheSameMemory) {
  const Tensor x = random_tensor({4, 2}, 1);
  nn::Context context;
  const void* first = nn::MeanSquaredError().compute(x, x, context).gradient.data();
  context.reset();
  EXPECT_EQ(nn::MeanSquaredError().compute(x, x, context).gradient.data(), first);
}

TEST(Context, HasNoGradientForAnotherModelsParameter) {
  const nn::Model model = small_model();
  const nn::Model other = small_model();
  const Tensor input = random_tensor({4, 2}, 1);
  Tensor gradient = Tensor::empty(model.weights().shape());
  nn::Context context;
  model.forward(input, context);
  const auto ask = [&](std::int64_t /*first*/) { context.gradient(other.parameter("0.bias")); };
  EXPECT_TRUE(refuses([&] { model.backward(random_tensor({4, 3}, 2), context, gradient, ask); },
                      {"only in its model's"}));
}

/// Holds a layer as a member, and forgets `add_child`.
template <class Held>
struct Forgetful : nn::Layer {
  explicit Forgetful(Held layer) : held(std::move(layer)) {}
  LastingView forward(const ConstView& x, nn::Context& context) const override {
    return held.forward(x, context);
  }
  LastingView backward(const ConstView& gradient, nn::Context& context) const override {
    return held.backward(gradient, context);
  }

  Held held;
};

TEST(Model, ALayerThatWasNotRegisteredIsNamed) {
  const Tensor x = Tensor::zeros({2, 4});
  nn::Context context;
  const nn::Model dropout{Forgetful(nn::Dropout(0.5F))};
  EXPECT_TRUE(
      refuses([&] { dropout.forward(x, context, {.training = true}); }, {"Dropout", "add_child"}));
  const nn::Model linear{Forgetful(nn::Linear(4, 4))};
  EXPECT_TRUE(refuses([&] { linear.forward(x, context); }, {"\"weight\"", "add_child"}));
}

}  // namespace
}  // namespace lockstep::testing
