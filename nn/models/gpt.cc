// GPT-2. The layers' names are those in Hugging Face's files.
#include <cmath>

#include <lockstep/nn/models.h>
#include <lockstep/nn/sequence_layers.h>

#include "base/errors.h"

namespace lockstep::nn {
namespace {

Linear projection(std::int64_t inputs, std::int64_t outputs, float deviation,
                  const Slices& of_inputs, const Slices& of_outputs) {
  return {inputs, outputs,
          LinearOptions{.initial_weight = init::normal(0, deviation),
                        .initial_bias = init::constant(0),
                        .inputs_first = true,
                        .output_slices = of_outputs,
                        .input_slices = of_inputs}};
}

Sequential transformer_block(const GPTConfig& config) {
  const std::int64_t width = config.width;
  // Every branch adds to one running sum, so their last layers start smaller in a deeper model.
  const float smaller = config.deviation / std::sqrt(static_cast<float>(2 * config.layers));
  const Slices heads{config.slices, width / config.heads};
  const Slices heads_thrice{heads.count, heads.unit, 3};
  const Slices units{config.slices};

  Sequential attention;  // Each token gathers from the tokens before it.
  attention.add("ln_1", LayerNorm(width, {.epsilon = config.epsilon}));
  attention.add("attn.c_attn", projection(width, 3 * width, config.deviation, {}, heads_thrice));
  attention.add(CausalAttention(config.heads, config.dropout));
  attention.add("attn.c_proj", projection(width, width, smaller, heads, {}));
  attention.add(Dropout(config.dropout));

  Sequential perceptron;  // Each token then works on what it has gathered, by itself.
  perceptron.add("ln_2", LayerNorm(width, {.epsilon = config.epsilon}));
  perceptron.add("mlp.c_fc", projection(width, 4 * width, config.deviation, {}, units));
  perceptron.add(GELU(GELU::Form::tanh));
  perceptron.add("mlp.c_proj", projection(4 * width, width, smaller, units, {}));
  perceptron.add(Dropout(config.dropout));

  Sequential block;
  block.add("", Residual("", std::move(attention)));
  block.add("", Residual("", std::move(perceptron)));
  return block;
}

}  // namespace

Sequential make_gpt(const GPTConfig& config) {
  if (config.heads < 1 || config.width % config.heads != 0) {
    detail::bad_argument("a GPT's width of {} cannot be cut into {} equal heads", config.width,
                         config.heads);
  }
  if (config.slices < 1 || config.slices > config.heads)
    detail::bad_argument("a GPT's {} heads cannot make {} slices", config.heads, config.slices);
  const Initializer normal = init::normal(0, config.deviation);
  Embedding tokens(config.vocabulary, config.width, normal);
  // A token's score is the product of the last state with that token's own embedding.
  Linear scores(tokens.weight());

  Sequential gpt;
  gpt.add("transformer.wte", std::move(tokens));
  gpt.add("transformer.wpe", PositionEmbedding(config.context, config.width, normal));
  gpt.add(Dropout(config.dropout));
  for (std::int64_t i = 0; i < config.layers; ++i)
    gpt.add("transformer.h." + std::to_string(i), transformer_block(config));
  gpt.add("transformer.ln_f", LayerNorm(config.width, {.epsilon = config.epsilon}));
  gpt.add("lm_head", std::move(scores));
  return gpt;
}

}  // namespace lockstep::nn
