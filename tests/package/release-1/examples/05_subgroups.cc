// Four data-parallel ranks hold a Linear(3, 2). Inside forward, ranks 0 and 1 all-gather their 4x3
// inputs into 8x3, and so do ranks 2 and 3.
//
// --mistake: each rank asks for only its own group, and anew in each of 10,000 passes.
#include <functional>
#include <iostream>

#include "lesson.h"

using namespace lockstep;

/// No gradient flows back through this gather. nn::AllGather is the one that lets it.
class GatherInPairs : public nn::Layer {
 public:
  explicit GatherInPairs(std::function<Group()> pair) : pair_(std::move(pair)) {}

  LastingView forward(const ConstView& x, nn::Context& context) const override {
    const View both = context.allocate({8, 3});
    pair_().all_gather(x, both);
    return both;
  }
  LastingView backward(const ConstView& /*dy*/, nn::Context& context) const override {
    return fill(context.allocate({4, 3}), 0);
  }
  bool communicates() const override { return true; }

 private:
  std::function<Group()> pair_;
};

/// Of the mean of the outputs.
Tensor gradient_of(const nn::Model& model, const ConstView& x) {
  nn::Context context;
  const ConstView y = model.forward(x, context);
  Tensor gradient = Tensor::empty(model.weights().shape(), model.device());
  model.backward(Tensor::full(y.shape(), 1.0 / static_cast<double>(y.elements()), model.device()),
                 context, gradient);
  return gradient;
}

int main(int argc, char** argv) {
  const bool mistake = lesson::has_flag(argc, argv, "--mistake");
  const auto body = [&](Group& world) {
    lesson::need_ranks(world, 4);
    const int first = world.rank() / 2 * 2;
    std::function<Group()> pair = [&] { return world.subgroup({first, first + 1}); };
    if (!mistake) pair = [once = world.split(/*color=*/first)] { return once; };
    const nn::Model model(nn::Sequential(GatherInPairs(pair), nn::Linear(3, 2)), 0, world.device());

    const Tensor all = lesson::random({4, 4, 3}, 1, world.device());
    const ConstView own = all.select(0, world.rank());
    nn::Context context;
    const int passes = mistake ? 10'000 : 1;
    Shape shape;
    for (int pass = 0; pass < passes; ++pass) shape = model.forward(own, context).shape();
    std::cout << "rank " << world.rank() << " is member " << pair().rank() << " of its pair; pass "
              << passes << " turned " << own.shape() << " into " << shape << '\n';

    Tensor gradient = gradient_of(model, own);
    world.all_reduce(gradient, ReduceOp::mean);
    const nn::Model alone(nn::Linear(3, 2), 0, world.device());
    lesson::check(world, "the mean gradient", gradient, gradient_of(alone, all.reshape({16, 3})));
  };
  return run(argc, argv, body, {.world_size = 4});
}
