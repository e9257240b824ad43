// Llama (Touvron et al., 2023). It is a GPT with RMSNorm, rotary positions, grouped-query attention
// and SwiGLU. The layers' names are those in Hugging Face's files.
#include <cmath>

#include <lockstep/nn/models.h>
#include <lockstep/nn/sequence_layers.h>

#include "base/errors.h"

namespace lockstep::nn {
namespace llama {
namespace {

Linear projection(std::int64_t outputs, const LlamaConfig& c, const Slices& slices) {
  return {c.width,
          outputs,
          {.bias = false, .initial_weight = init::normal(0, c.deviation), .output_slices = slices}};
}

/// Every branch adds to one running sum, so their last layers start smaller in a deeper model.
Linear last_of_branch(std::int64_t inputs, const LlamaConfig& c, const Slices& slices) {
  const float deviation = c.deviation / std::sqrt(static_cast<float>(2 * c.layers));
  return {inputs,
          c.width,
          {.bias = false, .initial_weight = init::normal(0, deviation), .input_slices = slices}};
}

/// Each token gathers from the tokens before it.
class Attention : public Module {
 public:
  explicit Attention(const LlamaConfig& config) : c_(config) {}

  Value forward(Value x) const override {
    const Value queries = rotary(query_(x).unflatten(-1, c_.heads), c_.rotary_base);
    const Value keys = rotary(key_(x).unflatten(-1, c_.kv_heads), c_.rotary_base);
    const Value values = value_(x).unflatten(-1, c_.kv_heads);
    return out_(attention(queries, keys, values, {.dropout = c_.dropout}).flatten(2));
  }

 private:
  /// A head of keys stays in one slice with the heads of queries that it serves.
  Slices slices_of(std::int64_t heads) const {
    return {c_.slices, heads / c_.kv_heads * c_.head_width};
  }
  Linear to_heads(std::int64_t heads) const {
    return projection(heads * c_.head_width, c_, slices_of(heads));
  }
  Linear from_heads() const {
    return last_of_branch(c_.heads * c_.head_width, c_, slices_of(c_.heads));
  }

  LlamaConfig c_;
  const Layer& query_ = add_child("q_proj", to_heads(c_.heads));
  const Layer& key_ = add_child("k_proj", to_heads(c_.kv_heads));
  const Layer& value_ = add_child("v_proj", to_heads(c_.kv_heads));
  const Layer& out_ = add_child("o_proj", from_heads());
};

/// Each token then works on what it has gathered, by itself.
class FeedForward : public Module {
 public:
  explicit FeedForward(const LlamaConfig& c)
      : gate_(add_child("gate_proj", projection(c.hidden, c, {c.slices}))),
        up_(add_child("up_proj", projection(c.hidden, c, {c.slices}))),
        down_(add_child("down_proj", last_of_branch(c.hidden, c, {c.slices}))) {}

  Value forward(Value x) const override {
    const Value gate = silu(gate_(x));
    return down_(gate * up_(x));
  }

 private:
  const Layer& gate_;
  const Layer& up_;
  const Layer& down_;
};

class Block : public Module {
 public:
  explicit Block(const LlamaConfig& c)
      : first_norm_(add_child("input_layernorm", RMSNorm(c.width, c.epsilon))),
        attention_(add_child("self_attn", Attention(c))),
        second_norm_(add_child("post_attention_layernorm", RMSNorm(c.width, c.epsilon))),
        feed_forward_(add_child("mlp", FeedForward(c))) {}

  Value forward(Value x) const override {
    x += attention_(first_norm_(x));
    return x + feed_forward_(second_norm_(x));
  }

 private:
  const Layer& first_norm_;
  const Layer& attention_;
  const Layer& second_norm_;
  const Layer& feed_forward_;
};

}  // namespace
}  // namespace llama

LlamaConfig LlamaConfig::completed() const {
  LlamaConfig c = *this;
  if (c.kv_heads == 0) c.kv_heads = heads;
  if (c.head_width == 0 && heads > 0 && width % heads == 0) c.head_width = width / heads;
  if (c.hidden == 0) c.hidden = ((8 * width) + 95) / 96 * 32;
  if (heads < 1 || c.head_width < 2 || c.head_width % 2 != 0) {
    detail::bad_argument("a Llama's width of {} cannot be cut into {} heads of one even width",
                         width, heads);
  }
  if (c.kv_heads < 1 || heads % c.kv_heads != 0)
    detail::bad_argument("a Llama's {} heads cannot share {} kv_heads evenly", heads, c.kv_heads);
  for (int count = 8; c.slices == 0; --count) {
    if (c.kv_heads % count == 0 && (count <= c.hidden || count == 1)) c.slices = count;
  }
  if (c.slices < 1 || c.slices > c.kv_heads)
    detail::bad_argument("a Llama's {} kv_heads cannot make {} slices", c.kv_heads, c.slices);
  return c;
}

Sequential make_llama(const LlamaConfig& config) {
  const LlamaConfig c = config.completed();
  Embedding tokens(c.vocabulary, c.width, init::normal(0, c.deviation));
  Linear scores = c.tied ? Linear(tokens.weight()) : llama::projection(c.vocabulary, c, {});

  Sequential model;
  model.add("model.embed_tokens", std::move(tokens));
  for (std::int64_t i = 0; i < c.layers; ++i)
    model.add("model.layers." + std::to_string(i), llama::Block(c));
  model.add("model.norm", RMSNorm(c.width, c.epsilon));
  model.add("lm_head", std::move(scores));
  return model;
}

}  // namespace lockstep::nn
