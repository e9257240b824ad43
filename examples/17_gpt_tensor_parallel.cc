#include <string>
#include <string_view>
#include <vector>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 17: tensor parallelism on a GPT.
Each rank has some of the attention heads and some of the MLP's hidden units in
every block of a small GPT-2. The ranks train it on one sentence, count their
calls, and compare it with the library's whole GPT. It runs on 1, 2 or 4 ranks.
)";

constexpr nn::GPTConfig config{
    .vocabulary = 128, .context = 16, .width = 32, .layers = 2, .heads = 4};

/// The layers and names of nn::make_gpt. Both halves of a block are cut as in lesson 11.
nn::Sequential make_parallel_gpt(const Group& world) {
  const std::int64_t width = config.width;
  nn::Embedding tokens(config.vocabulary, width);
  nn::Linear scores(tokens.weight());
  nn::Sequential gpt;
  gpt.add("transformer.wte", std::move(tokens));
  gpt.add("transformer.wpe", nn::PositionEmbedding(config.context, width));
  for (int block = 0; block < config.layers; ++block) {
    nn::Sequential attention;
    attention.add("ln_1", nn::LayerNorm(width));
    attention.add("attn.c_attn", nn::ColumnParallelLinear(world, width, 3 * width));
    attention.add(nn::CausalAttention(config.heads / world.size()));  // This rank's heads only.
    attention.add("attn.c_proj", nn::RowParallelLinear(world, width, width));

    nn::Sequential mlp;
    mlp.add("ln_2", nn::LayerNorm(width));
    mlp.add("mlp.c_fc", nn::ColumnParallelLinear(world, width, 4 * width));
    mlp.add(nn::GELU(nn::GELU::Form::tanh));
    mlp.add("mlp.c_proj", nn::RowParallelLinear(world, 4 * width, width));

    const std::string name = "transformer.h." + std::to_string(block);
    gpt.add(name, nn::Residual("", std::move(attention)));
    gpt.add(name, nn::Residual("", std::move(mlp)));
  }
  gpt.add("transformer.ln_f", nn::LayerNorm(width));
  gpt.add("lm_head", std::move(scores));
  return gpt;
}

/// This rank's part of one of the whole GPT's parameters. GPT-2 stores a matrix as [inputs,
/// outputs] and the parallel layers as [outputs, inputs], so matrices are also transposed.
Tensor own_part(const Group& world, const nn::Parameter& parameter) {
  const auto is = [&](const char* part) {
    return parameter.name().find(part) != std::string::npos;
  };
  const ConstView whole = parameter.value();
  if (is("c_proj.weight")) {  // Cut by inputs.
    const Range own = share_of(whole.shape()[0], world.size(), world.rank());
    return clone(whole.slice(0, own.begin, own.end).transpose());
  }
  if (!is("c_attn") && !is("c_fc")) return clone(whole);  // Every rank has all of it.
  // Cut by outputs. Those of c_attn are three sections: all queries, all keys and all values. A
  // rank needs its own heads' part of each section.
  const std::int64_t sections = is("c_attn") ? 3 : 1;
  const Tensor by_output = clone(is("weight") ? whole.transpose() : whole);
  const Shape parts{sections, world.size(), whole.elements() / sections / world.size()};
  return clone(by_output.reshape(parts).select(1, world.rank()));
}

/// Four sequences of characters. The answer for each character is the one that follows it.
lesson::Task make_task(Device device) {
  const std::string_view text = "each rank computes its own heads, and one all-reduce adds them up";
  const auto sequences = [&](int first) {
    const std::string_view part = text.substr(first, 4 * config.context);
    return Tensor::of({4, config.context}, std::vector<std::int64_t>(part.begin(), part.end()))
        .to(device);
  };
  return {sequences(0), sequences(1)};
}

/// One step of gradient descent. Returns the loss before it.
float train_step(nn::Model& model, const lesson::Task& task) {
  Tensor gradient = Tensor::empty(model.weights().shape(), model.device());
  const float loss = lesson::gradient_of(model, task, {0, task.x.shape()[0]}, gradient);
  model.weights() -= 0.2F * gradient;
  return loss;
}

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {
    lesson::need_equal_parts(world, config.heads, "heads");
    nn::Model alone(nn::make_gpt(config), 0, world.device());
    nn::Model model(make_parallel_gpt(world), 0, world.device());
    const auto own_weights_of_alone = [&] {
      Tensor weights = Tensor::empty(model.weights().shape(), world.device());
      for (const nn::Parameter* parameter : model.parameters()) {
        const Tensor part = own_part(world, alone.parameter(parameter->name()));
        copy(part.reshape(parameter->shape()), parameter->within(weights.view()));
      }
      return weights;
    };
    copy(own_weights_of_alone(), model.weights());
    lesson::print_once(
        world, "each rank has %ld of the %ld heads in a block, and %ld of the %ld weights\n",
        config.heads / world.size(), config.heads, model.weights().elements(),
        alone.weights().elements());

    const lesson::Task task = make_task(world.device());
    for (int step = 1; step <= 10; ++step) {
      const CallLog log(world);
      const float loss = train_step(model, task);
      const float loss_alone = train_step(alone, task);
      if (step > 1 && step < 10) continue;
      lesson::print_once(
          world, "step %2d: loss %.3f, one process's loss %.3f; %zu calls, such as %s\n", step,
          loss, loss_alone, log.calls().size(), log.calls().front().description.c_str());
    }
    lesson::check(world, "the weights", model.weights(), own_weights_of_alone());
  };
  return run(argc, argv, body, {.world_size = 4});
}
