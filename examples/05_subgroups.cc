#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 5: collectives among only some of the ranks.
Four ranks each hold a Linear(3, 2) and 4 samples. In the forward pass, ranks 0
and 1 join their samples into 8, and so do ranks 2 and 3. Then all four ranks
average their gradients. This lesson needs exactly 4 ranks.
)";

/// Only the two members call this. PyTorch would not allow that, but Lockstep does.
Group own_pair_only(const Group& world) {
  const int first = world.rank() / 2 * 2;
  return world.subgroup({first, first + 1});
}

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
    const nn::Model model(nn::Linear(3, 2), 0, world.device());
    const Tensor all = lesson::random({4, 4, 3}, 1, world.device());
    const ConstView own = all.select(0, world.rank());

    // Ranks that give `split` the same color get together.
    Group pair = mistake ? own_pair_only(world) : world.split(/*color=*/world.rank() / 2);

    Tensor both = Tensor::empty({8, 3}, world.device());
    nn::Context context;
    Shape shape;
    const int passes = mistake ? 10'000 : 1;
    for (int pass = 0; pass < passes; ++pass) {
      if (mistake) pair = own_pair_only(world);
      // No gradient flows back through this call. In the middle of a model, use nn::AllGather.
      pair.all_gather(own, both);
      shape = model.forward(both, context).shape();
    }
    lesson::print_each(world,
                       "rank %d is member %d of the pair (%d, %d); pass %d turned %s into %s\n",
                       world.rank(), pair.rank(), pair.world_rank(0), pair.world_rank(1), passes,
                       to_string(own.shape()).c_str(), to_string(shape).c_str());

    Tensor gradient = gradient_of(model, both);
    world.all_reduce(gradient, ReduceOp::mean);
    lesson::check(world, "the mean gradient", gradient, gradient_of(model, all.reshape({16, 3})));
    if (mistake) {
      lesson::print_once(
          world,
          "PyTorch would have hung or failed, since every rank must create every group.\n"
          "It would also have opened more sockets for the new group of each pass.\n");
    }
  };
  return run(argc, argv, body, {.world_size = 4});
}
