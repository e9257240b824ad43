// The trainer's models. Each function gives the layers, for a Model to take.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/nn/layers.h>

namespace lockstep::nn {

/// The names that `make_activation` takes. It throws Error for any other.
inline constexpr std::array<std::string_view, 4> activations{"relu", "gelu", "tanh", "sigmoid"};
std::unique_ptr<Layer> make_activation(std::string_view name);

struct MLPConfig {
  std::vector<std::int64_t> widths;  ///< From the inputs to the outputs.
  std::string activation = "relu";
  float dropout = 0;
};

/// A multi-layer perceptron: Linear layers, with an activation and perhaps a Dropout between them.
Sequential make_mlp(const MLPConfig& config);

struct CNNConfig {
  Shape image;  ///< [height, width, channels]
  std::int64_t outputs = 0;
  std::vector<std::int64_t> channels{32, 64};
  std::vector<std::int64_t> hidden{128};
  std::string activation = "relu";
  float dropout = 0.25F;  ///< After each hidden layer.
};

/// A convolutional network. For each of `channels` it has a 3 x 3 convolution, an activation and a
/// pooling that halves the image. A perceptron follows.
Sequential make_cnn(const CNNConfig& config);

struct GPTConfig {
  std::int64_t vocabulary = 0;
  std::int64_t context = 64;  ///< The most tokens in a sequence.
  std::int64_t width = 128;
  std::int64_t layers = 4;
  std::int64_t heads = 4;
  float dropout = 0;
  float epsilon = 1e-5F;  ///< Of its LayerNorms.

  /// The standard deviation of the initial weights. 0 saves time if you will load other weights.
  float deviation = 0.02F;

  /// Up to `heads`. So many ranks can divide each block; see `Slices`. The bits depend on it.
  int slices = 1;
};

/// GPT-2, with the parameters of Hugging Face's GPT2LMHeadModel. From tokens [n, tokens] it gives
/// scores [n, tokens, vocabulary] for the token that follows each.
Sequential make_gpt(const GPTConfig& config);

/// The GPT's sizes, and those that only a Llama has. Here `dropout` applies to attention alone.
struct LlamaConfig {
  std::int64_t vocabulary = 0;
  std::int64_t context = 64;  ///< For its files. The model itself takes any number of tokens.
  std::int64_t width = 128;
  std::int64_t layers = 4;
  std::int64_t heads = 4;
  std::int64_t kv_heads = 0;    ///< Heads of keys and values. 0 means as many as `heads`.
  std::int64_t head_width = 0;  ///< 0 means width / heads.
  std::int64_t hidden = 0;      ///< Of a feed-forward layer. 0 means 8/3 width, rounded up to 32s.
  bool tied = true;             ///< Whether the scores use the tokens' embeddings as their weight.
  float dropout = 0;
  float epsilon = 1e-5F;
  float rotary_base = 10000;
  float deviation = 0.02F;
  int slices = 0;  ///< Up to `kv_heads`. 0 means the largest number up to 8 that divides those.

  /// With each 0 above replaced by what it means. Throws Error if the sizes do not fit each other.
  LlamaConfig completed() const;
};

/// A Llama, with the parameters of Hugging Face's LlamaForCausalLM. It takes and gives what a GPT
/// does.
Sequential make_llama(const LlamaConfig& config);

}  // namespace lockstep::nn
