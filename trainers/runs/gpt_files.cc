// GPT-2's config.json, and the names of its weights.
#include <lockstep/data/detail/text_file.h>

#include "base/errors.h"
#include "trainers/runs/hugging_face.h"

namespace lockstep {
namespace {

using namespace detail;
using nlohmann::json;

/// The choices in a config.json that make it GPT-2. All but the first are defaults.
json gpt2_choices() {
  return {{"model_type", "gpt2"},         {"activation_function", "gelu_new"},
          {"add_cross_attention", false}, {"scale_attn_by_inverse_layer_idx", false},
          {"scale_attn_weights", true},   {"tie_word_embeddings", true}};
}

/// With one name for each setting. As in transformers, the other name wins if a file has both.
ModelConfig parse_gpt_config(const std::string& text, const std::string& file) {
  ModelConfig config(text, file);
  for (const auto& [other, own] : {std::pair("hidden_size", "n_embd"),
                                   {"max_position_embeddings", "n_positions"},
                                   {"num_attention_heads", "n_head"},
                                   {"num_hidden_layers", "n_layer"}}) {
    if (config.all.contains(other)) config.all[own] = config.all[other];
    config.all.erase(other);
  }
  return config;
}

nn::GPTConfig read_gpt_config(const std::string& text, const std::string& file) try {
  ModelConfig given = parse_gpt_config(text, file);
  json& all = given.all;
  given.require_type("gpt2");
  // All of these are GELU by the same formula with tanh. Plain "gelu" is another function.
  for (const char* name : {"gelu_accurate", "gelu_fast", "gelu_python_tanh", "gelu_pytorch_tanh"}) {
    if (all.value("activation_function", "") == name) all.erase("activation_function");
  }
  const nn::GPTConfig config{.vocabulary = given.size("vocab_size", 50257, 1'000'000'000),
                             .context = given.size("n_positions", 1024, 1'000'000),
                             .width = given.size("n_embd", 768, 1'000'000),
                             .layers = given.size("n_layer", 12, 1000),
                             .heads = given.size("n_head", 12, 1'000'000),
                             .dropout = given.number("resid_pdrop", 0.1F),
                             .epsilon = given.number("layer_norm_epsilon", 1e-5F),
                             .deviation = 0};
  json required = gpt2_choices();
  if (!all["n_inner"].is_null()) required["n_inner"] = 4 * config.width;
  given.require(required, "GPT-2's");
  if (config.width % config.heads != 0 || !(config.dropout >= 0 && config.dropout < 1) ||
      !(config.epsilon > 0)) {
    bad_input(
        "{} is damaged: n_head must divide n_embd, resid_pdrop must be from 0 up to 1, and "
        "layer_norm_epsilon above 0",
        file);
  }
  return config;
} catch (const json::exception& error) {
  bad_input("{} is damaged: {}", file, describe_json_error(error.what()));
}

}  // namespace

SavedGPT read_gpt(const std::filesystem::path& path, Reading reading) {
  const std::filesystem::path folder = folder_with_config(path);
  const std::map<std::string, std::string> files = files_to_carry(folder);
  SavedGPT saved{read_gpt_config(files.at("config.json"), folder / "config.json"),
                 read_hugging_face_weights(path), Tokenizer::read(folder), files,
                 end_tokens_in(files, folder)};
  put_under("transformer.", saved.weights);
  tie_head_to("transformer.wte.weight", saved.weights);
  saved.weights = weights_for(nn::make_gpt(saved.config), std::move(saved.weights), reading);
  return saved;
}

std::map<std::string, std::string> gpt_files(const nn::GPTConfig& config,
                                             const std::optional<Tokenizer>& tokenizer,
                                             std::map<std::string, std::string> files) {
  const bool is_new = !files.contains("config.json");
  json all = is_new ? gpt2_choices() : parse_gpt_config(files.at("config.json"), "config.json").all;
  all.update({{"architectures", json::array({"GPT2LMHeadModel"})},
              {"vocab_size", config.vocabulary},
              {"n_positions", config.context},
              {"n_embd", config.width},
              {"n_layer", config.layers},
              {"n_head", config.heads},
              {"layer_norm_epsilon", as_written(config.epsilon)}});
  if (is_new || all.value("resid_pdrop", 0.1F) != config.dropout) {
    for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"})
      all[key] = as_written(config.dropout);
  }
  return with_config(std::move(all), tokenizer, std::move(files));
}

}  // namespace lockstep
