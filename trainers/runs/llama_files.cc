// A Llama's config.json, and the names of its weights.
#include <lockstep/data/detail/text_file.h>

#include "base/errors.h"
#include "trainers/runs/hugging_face.h"

namespace lockstep {
namespace {

using namespace detail;
using nlohmann::json;

/// transformers 5 keeps the rotary settings in one object, and earlier versions have two keys.
float read_rotary_base(const ModelConfig& given) {
  float base = given.number("rope_theta", 10000.0F);
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (given.all.value(key, json()).is_null()) continue;
    const ModelConfig rotary(given.all.at(key).dump(), fmt::format("{} ({})", given.file, key));
    const json plain{{"rope_type", "default"}, {"type", "default"}, {"partial_rotary_factor", 1}};
    rotary.require(plain, "the plain Llama's");
    for (const auto& [name, value] : rotary.all.items()) {
      if (!plain.contains(name) && name != "rope_theta")
        bad_input("{} sets {}, which Lockstep does not have", rotary.file, quote(name));
    }
    base = rotary.number("rope_theta", base);
  }
  return base;
}

nn::LlamaConfig read_llama_config(const std::string& text, const std::string& file) try {
  ModelConfig given(text, file);
  given.require_type("llama");
  if (given.all.value("hidden_act", "") == "swish") given.all.erase("hidden_act");  // It is silu.
  given.require({{"hidden_act", "silu"},
                 {"attention_bias", false},
                 {"mlp_bias", false},
                 {"partial_rotary_factor", 1},
                 {"rope_interleaved", false},
                 {"quantization_config", nullptr}},
                "the plain Llama's");
  // What a file leaves out is as in transformers.
  const nn::LlamaConfig config{.vocabulary = given.size("vocab_size", 32000, 1'000'000'000),
                               .context = given.size("max_position_embeddings", 2048, 100'000'000),
                               .width = given.size("hidden_size", 4096, 1'000'000),
                               .layers = given.size("num_hidden_layers", 32, 1000),
                               .heads = given.size("num_attention_heads", 32, 1'000'000),
                               .kv_heads = given.size("num_key_value_heads", 0, 1'000'000),
                               .head_width = given.size("head_dim", 0, 10'000),
                               .hidden = given.size("intermediate_size", 11008, 10'000'000),
                               .tied = given.all.value("tie_word_embeddings", false),
                               .dropout = given.number("attention_dropout", 0.0F),
                               .epsilon = given.number("rms_norm_eps", 1e-6F),
                               .rotary_base = read_rotary_base(given),
                               .deviation = 0};
  const auto is_positive = [](float x) { return x > 0 && std::isfinite(x); };
  if (!(config.dropout >= 0 && config.dropout < 1) || !is_positive(config.epsilon) ||
      !is_positive(config.rotary_base)) {
    bad_input(
        "{} is damaged: attention_dropout must be from 0 up to 1, and rms_norm_eps and rope_theta "
        "above 0",
        file);
  }
  try {
    return config.completed();
  } catch (const Error& error) {
    bad_input("{} is damaged: {}", file, error.what());
  }
} catch (const json::exception& error) {
  bad_input("{} is damaged: {}", file, describe_json_error(error.what()));
}

}  // namespace

SavedLlama read_llama(const std::filesystem::path& path, Reading reading) {
  const std::filesystem::path folder = folder_with_config(path);
  const std::map<std::string, std::string> files = files_to_carry(folder);
  const nn::LlamaConfig config = read_llama_config(files.at("config.json"), folder / "config.json");
  std::optional<Tokenizer> tokenizer = Tokenizer::read(folder);
  if (std::error_code ignored; !tokenizer && exists(folder / "tokenizer.model", ignored))
    bad_input("{} has a SentencePiece tokenizer, which Lockstep lacks", folder.string());
  SavedLlama saved{config, read_hugging_face_weights(path), std::move(tokenizer), files,
                   end_tokens_in(files, folder)};
  put_under("model.", saved.weights);
  if (config.tied) tie_head_to("model.embed_tokens.weight", saved.weights);
  saved.weights = weights_for(nn::make_llama(config), std::move(saved.weights), reading);
  return saved;
}

std::map<std::string, std::string> llama_files(const nn::LlamaConfig& config,
                                               const std::optional<Tokenizer>& tokenizer,
                                               std::map<std::string, std::string> files) {
  const nn::LlamaConfig c = config.completed();
  json all = ModelConfig(files.try_emplace("config.json", "{}").first->second, "config.json").all;
  all.update({{"model_type", "llama"},
              {"architectures", json::array({"LlamaForCausalLM"})},
              {"vocab_size", c.vocabulary},
              {"max_position_embeddings", c.context},
              {"hidden_size", c.width},
              {"num_hidden_layers", c.layers},
              {"num_attention_heads", c.heads},
              {"num_key_value_heads", c.kv_heads},
              {"head_dim", c.head_width},
              {"intermediate_size", c.hidden},
              {"tie_word_embeddings", c.tied},
              {"attention_dropout", as_written(c.dropout)},
              {"rms_norm_eps", as_written(c.epsilon)},
              {"rope_theta", as_written(c.rotary_base)}});
  // Every version of transformers understands rope_theta.
  all.erase("rope_parameters");
  all.erase("rope_scaling");
  files = with_config(std::move(all), tokenizer, std::move(files));
  if (!tokenizer) return files;
  // Without a class, transformers would choose one by the model's type, and not the one that read
  // these files.
  std::string& text = files.try_emplace("tokenizer_config.json", "{}").first->second;
  json settings = parse_json(text, "tokenizer_config.json");
  if (settings["tokenizer_class"].is_null()) {
    settings["tokenizer_class"] = "GPT2Tokenizer";
    text = settings.dump(2) + "\n";
  }
  return files;
}

}  // namespace lockstep
