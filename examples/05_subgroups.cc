#include <functional>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 5: collectives among only some of the ranks.
Four ranks each hold a Linear(3, 2) and 4 samples. In the forward pass, ranks 0
and 1 join their samples into 8, and so do ranks 2 and 3. Then all four ranks
average their gradients. This lesson needs exactly 4 ranks.
)";

/// Joins the inputs of a pair of ranks. No layer comes before this one, so its backward pass can
/// return zeros. In the middle of a model, use nn::AllGather, which passes the gradient back.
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

/// The gradient of a very simple loss: the mean of the model's outputs.
Tensor gradient_of(const nn::Model& model, const ConstView& x) {
  nn::Context context;
  const ConstView y = model.forward(x, context);
  Tensor gradient = Tensor::empty(model.weights().shape(), model.device());
  model.backward(Tensor::full(y.shape(), 1.0 / static_cast<double>(y.elements()), model.device()),
                 context, gradient);
  return gradient;
}

int main(int argc, char** argv) {
  const auto flags = lesson::read_flags(
      argc, argv, about,
      {{"--mistake", "Each rank asks for only its own group, in each of 10,000 passes."}});
  const bool mistake = flags.contains("--mistake");
  const auto body = [&](Group& world) {
    lesson::need_ranks(world, 4);
    const int first = world.rank() / 2 * 2;  // The lower rank of this rank's pair.
    std::function<Group()> pair = [&] { return world.subgroup({first, first + 1}); };
    // The usual way is to form the group once. Ranks that give `split` the same color get together.
    if (!mistake) pair = [once = world.split(/*color=*/first)] { return once; };
    const nn::Model model(nn::Sequential(GatherInPairs(pair), nn::Linear(3, 2)), 0, world.device());

    const Tensor all = lesson::random({4, 4, 3}, 1, world.device());
    const ConstView own = all.select(0, world.rank());
    nn::Context context;
    const int passes = mistake ? 10'000 : 1;
    Shape shape;
    for (int pass = 0; pass < passes; ++pass) shape = model.forward(own, context).shape();
    lesson::print_each(world, "rank %d is member %d of its pair; pass %d turned %s into %s\n",
                       world.rank(), pair().rank(), passes, to_string(own.shape()).c_str(),
                       to_string(shape).c_str());

    Tensor gradient = gradient_of(model, own);
    world.all_reduce(gradient, ReduceOp::mean);
    const nn::Model alone(nn::Linear(3, 2), 0, world.device());
    lesson::check(world, "the mean gradient", gradient, gradient_of(alone, all.reshape({16, 3})));
    if (mistake) {
      lesson::print_once(
          world,
          "PyTorch would have hung or failed, since every rank must create every group.\n"
          "It would also have opened more sockets for the new group of each pass.\n");
    }
  };
  return run(argc, argv, body, {.world_size = 4});
}
