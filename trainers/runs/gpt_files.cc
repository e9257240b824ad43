// A GPT's or a Llama's folder: its config.json, and the names of its weights.
#include <lockstep/data/detail/text_file.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/gpt_files.h>

#include "base/json.h"
#include "base/os/paths.h"
#include "base/text.h"
#include "nn/weights/places.h"
#include "trainers/checks.h"
#include "trainers/runs/saved_model.h"

namespace lockstep {
namespace {

using namespace detail;
using nlohmann::json;
namespace fs = std::filesystem;

/// Their contents, by name.
using Files = std::map<std::string, std::string>;

std::string shown(const json& value) {
  return quote(value.is_string() ? value.get<std::string>() : value.dump());
}

/// A config.json or a file like it. Its errors name the file and the setting.
struct ConfigFile {
  ConfigFile(const std::string& text, const std::string& name) try
      : file(name), all(parse_json(text, name)) {
    if (!all.is_object()) bad_input("{} is damaged: it is not a JSON object", name);
  } catch (const json::exception& error) {
    bad_input("{} is damaged: {}", name, describe_json_error(error.what()));
  }

  /// Null if the key is missing.
  json get(const std::string& key) const { return all.value(key, json()); }

  [[noreturn]] void refuse(const char* key, std::string_view wanted) const {
    bad_input("{} has {} as its {}, which must be {}", file, shown(get(key)), key, wanted);
  }

  // These three give what is `usual` if the key is missing.
  std::int64_t size(const char* key, std::int64_t usual, std::int64_t most) const {
    const json value = get(key);
    if (value.is_null()) return usual;
    if (value.is_number_integer() && value >= 1 && value <= most) return value.get<std::int64_t>();
    refuse(key, fmt::format("an integer from 1 to {}", most));
  }
  float positive(const char* key, float usual) const {
    const json value = all.value(key, json(usual));
    const float x = value.is_number() ? value.get<float>() : 0;
    if (x > 0 && std::isfinite(x)) return x;
    refuse(key, "a number above 0");
  }
  float fraction(const char* key, float usual) const {
    const json value = all.value(key, json(usual));
    const float x = value.is_number() ? value.get<float>() : -1;
    if (x >= 0 && x < 1) return x;
    refuse(key, "a number of at least 0 and below 1");
  }

  void require_type(std::string_view type) const {
    if (get("model_type") == type) return;
    bad_input(
        "{} has the model_type {}, and not '{}'. Of Hugging Face's models, Lockstep has 'gpt2' and "
        "'llama'",
        file, shown(get("model_type")), type);
  }

  /// Throws if a key of `required` has another value here. `owner` is such as "GPT-2's".
  void require(const json& required, std::string_view owner) const {
    for (const auto& [key, value] : required.items()) {
      if (all.value(key, value) == value) continue;
      bad_input("{} has {} as its {}, but Lockstep has only {} {}", file, shown(get(key)), key,
                owner, shown(value));
    }
  }

  std::string file;
  json all;
};

/// The choices in a config.json that make it GPT-2. All but the first are defaults.
json gpt2_choices() {
  return {{"model_type", "gpt2"},         {"activation_function", "gelu_new"},
          {"add_cross_attention", false}, {"scale_attn_by_inverse_layer_idx", false},
          {"scale_attn_weights", true},   {"tie_word_embeddings", true}};
}

/// Leaves one name for each size. As in transformers, the other name wins if a file has both.
void rename_gpt_sizes(json& all) {
  for (const auto& [other, own] : {std::pair("hidden_size", "n_embd"),
                                   {"max_position_embeddings", "n_positions"},
                                   {"num_attention_heads", "n_head"},
                                   {"num_hidden_layers", "n_layer"}}) {
    if (all.contains(other)) all[own] = all[other];
    all.erase(other);
  }
}

nn::GPTConfig read_gpt_config(ConfigFile given) {
  given.require_type("gpt2");
  rename_gpt_sizes(given.all);
  // All of these are GELU by the same formula with tanh. Plain "gelu" is another function.
  for (const char* name : {"gelu_accurate", "gelu_fast", "gelu_python_tanh", "gelu_pytorch_tanh"}) {
    if (given.get("activation_function") == name) given.all.erase("activation_function");
  }
  const nn::GPTConfig config{.vocabulary = given.size("vocab_size", 50257, 1'000'000'000),
                             .context = given.size("n_positions", 1024, 1'000'000),
                             .width = given.size("n_embd", 768, 1'000'000),
                             .layers = given.size("n_layer", 12, 1000),
                             .heads = given.size("n_head", 12, 1'000'000),
                             .dropout = given.fraction("resid_pdrop", 0.1F),
                             .epsilon = given.positive("layer_norm_epsilon", 1e-5F),
                             .deviation = 0};
  json required = gpt2_choices();
  if (!given.get("n_inner").is_null()) required["n_inner"] = 4 * config.width;
  given.require(required, "GPT-2's");
  if (config.width % config.heads != 0)
    bad_input("{} is damaged: n_head must divide n_embd", given.file);
  return config;
}

/// transformers 5 keeps the rotary settings in one object, and earlier versions have two keys.
float read_rotary_base(const ConfigFile& given) {
  float base = given.positive("rope_theta", 10000.0F);
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (given.get(key).is_null()) continue;
    const ConfigFile rotary(given.get(key).dump(), fmt::format("{} ({})", given.file, key));
    const json plain{{"rope_type", "default"}, {"type", "default"}, {"partial_rotary_factor", 1}};
    rotary.require(plain, "the plain Llama's");
    for (const auto& [name, value] : rotary.all.items()) {
      if (!plain.contains(name) && name != "rope_theta")
        bad_input("{} sets {}, which Lockstep does not have", rotary.file, quote(name));
    }
    base = rotary.positive("rope_theta", base);
  }
  return base;
}

nn::LlamaConfig read_llama_config(ConfigFile given) {
  given.require_type("llama");
  if (given.get("hidden_act") == "swish") given.all.erase("hidden_act");  // It is silu.
  given.require({{"hidden_act", "silu"},
                 {"attention_bias", false},
                 {"mlp_bias", false},
                 {"partial_rotary_factor", 1},
                 {"rope_interleaved", false},
                 {"quantization_config", nullptr}},
                "the plain Llama's");
  // What a file leaves out is as in transformers.
  const json tied = given.all.value("tie_word_embeddings", json(false));
  if (!tied.is_boolean()) given.refuse("tie_word_embeddings", "true or false");
  const nn::LlamaConfig config{.vocabulary = given.size("vocab_size", 32000, 1'000'000'000),
                               .context = given.size("max_position_embeddings", 2048, 100'000'000),
                               .width = given.size("hidden_size", 4096, 1'000'000),
                               .layers = given.size("num_hidden_layers", 32, 1000),
                               .heads = given.size("num_attention_heads", 32, 1'000'000),
                               .kv_heads = given.size("num_key_value_heads", 0, 1'000'000),
                               .head_width = given.size("head_dim", 0, 10'000),
                               .hidden = given.size("intermediate_size", 11008, 10'000'000),
                               .tied = tied.get<bool>(),
                               .dropout = given.fraction("attention_dropout", 0.0F),
                               .epsilon = given.positive("rms_norm_eps", 1e-6F),
                               .rotary_base = read_rotary_base(given),
                               .deviation = 0};
  try {
    return config.completed();
  } catch (const Error& error) {
    bad_input("{} is damaged: {}", given.file, error.what());
  }
}

/// config.json, and the files that stay true of a model when it is trained further. Other weights
/// and the model's card would describe the model before training.
Files files_to_carry(const fs::path& folder) {
  Files files{{"config.json", read_model_text(folder / "config.json")}};
  std::error_code ignored;
  for (const std::string place : {"", "additional_chat_templates/"}) {
    for (const auto& entry : fs::directory_iterator(folder / place, ignored)) {
      const std::string name = entry.path().filename();
      const bool is_wanted = name == "generation_config.json" || name == "chat_template.json" ||
                             name.ends_with(".jinja") || name.starts_with("LICENSE") ||
                             name.starts_with("NOTICE");
      if (is_wanted && !name.starts_with('.') && !name.ends_with(".pdf") && is_plain_file(entry))
        files[place + name] = read_model_text(entry.path());
    }
  }
  return files;
}

/// The folder that `path` stands for. Throws unless that has a config.json.
fs::path folder_with_config(const fs::path& path) {
  const fs::path parent = path.has_parent_path() ? path.parent_path() : ".";
  fs::path folder = is_folder(path) ? path : parent;
  if (is_there(folder / "config.json")) return folder;
  bad_input("{} needs its config.json beside it; bring the model's whole folder",
            read_model(path, Reading::later).file);
}

/// All but the weights.
template <class Config>
SavedTextModel<Config> read_folder(const fs::path& folder, Config (*read_config)(ConfigFile)) {
  SavedTextModel<Config> saved{.files = files_to_carry(folder)};
  saved.config = read_config({saved.files.at("config.json"), folder / "config.json"});
  saved.tokenizer = Tokenizer::read(folder);
  for (const char* name : {"generation_config.json", "config.json"}) {
    if (!saved.files.contains(name) || !saved.end_tokens.empty()) continue;
    const ConfigFile given(saved.files.at(name), folder / name);
    // One number counts as a list of one, and null as empty.
    for (const json& token : given.get("eos_token_id")) {
      if (!token.is_number_integer()) given.refuse("eos_token_id", "a token or a list of tokens");
      saved.end_tokens.push_back(token);
    }
  }
  return saved;
}

Tensor piece_of(const ArrayInFile& array, const Range& range) {
  Tensor piece = Tensor::empty({range.size()});
  array.read(range.begin, piece);
  return piece;
}

/// Gives the weights the names that the `layers` have, which begin with `prefix`. If the head is
/// `tied_to` an embedding, a file may have either or both, and only the embedding is kept.
SavedModel read_weights(const fs::path& path, Reading reading, const nn::Layer& layers,
                        const std::string& prefix, const std::string& tied_to) {
  SavedModel saved = read_model(path, Reading::later);
  std::optional<ArrayInFile> head;
  for (const auto& [name, array] : std::exchange(saved.in_file, {})) {
    // Older files also hold what every layer can compute: GPT-2's mask, or a Llama's frequencies.
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
        name.ends_with("rotary_emb.inv_freq"))
      continue;
    // The file of a model without its head lacks the prefix.
    const bool is_right = name.empty() || name.starts_with(prefix) || name == "lm_head.weight";
    if (name == "lm_head.weight" && !tied_to.empty()) {
      head = array;
    } else {
      saved.in_file[is_right ? name : prefix + name] = array;
    }
  }
  if (head && saved.in_file.try_emplace(tied_to, *head).second) head.reset();
  // Sizes that are wrong could make a model too large for memory.
  if (saved.count_weights() != layers.count_weights()) {
    bad_input("{} holds {:.0f} weights, but the config.json beside it describes {:.0f}", saved.file,
              saved.count_weights(), layers.count_weights());
  }

  saved = finish_reading(std::move(saved), reading);
  for (const auto& [name, array] : arrays_of(saved)) {
    for (const Range& range : pieces_of(array.shape.elements())) {
      const Tensor piece = piece_of(array, range);
      if (!is_finite(piece)) bad_input("{} holds weights that are not finite", saved.file);
      if (head && name == tied_to &&
          !(head->shape == array.shape && equal(piece_of(*head, range), piece)))
        bad_input("{} has an lm_head of its own, but its config.json ties that to {}", saved.file,
                  name);
    }
  }
  return saved;
}

/// As it is written, and not with the digits that a double would add.
double as_written(float x) { return parse_number<double>(fmt::format("{}", x)).value_or(x); }

/// Adds to `files` the finished config.json, and the tokenizer's files.
Files with_config(json config, const std::optional<Tokenizer>& tokenizer, Files files) {
  const std::optional<std::int64_t> end = tokenizer ? tokenizer->end_of_text() : std::nullopt;
  for (const char* key : {"bos_token_id", "eos_token_id"})
    config.emplace(key, end ? json(*end) : json());
  // transformers would round the weights to the type that this names.
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = "float32";
  }
  files["config.json"] = config.dump(2) + "\n";
  if (tokenizer) files.insert(tokenizer->files().begin(), tokenizer->files().end());
  return files;
}

/// An empty object, if there is no such file.
json settings_in(const Files& files, const char* name) {
  return files.contains(name) ? ConfigFile(files.at(name), name).all : json::object();
}

}  // namespace

SavedGPT read_gpt(const fs::path& path, Reading reading) {
  SavedGPT saved = read_folder(folder_with_config(path), read_gpt_config);
  saved.weights = read_weights(path, reading, nn::make_gpt(saved.config), "transformer.",
                               "transformer.wte.weight");
  return saved;
}

SavedLlama read_llama(const fs::path& path, Reading reading) {
  const fs::path folder = folder_with_config(path);
  SavedLlama saved = read_folder(folder, read_llama_config);
  if (!saved.tokenizer && is_there(folder / "tokenizer.model"))
    bad_input("{} has a SentencePiece tokenizer, which Lockstep lacks", folder.string());
  saved.weights = read_weights(path, reading, nn::make_llama(saved.config), "model.",
                               saved.config.tied ? "model.embed_tokens.weight" : "");
  return saved;
}

Files gpt_files(const nn::GPTConfig& config, const std::optional<Tokenizer>& tokenizer,
                Files files) {
  const bool is_new = !files.contains("config.json");
  json all = is_new ? gpt2_choices() : settings_in(files, "config.json");
  rename_gpt_sizes(all);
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

Files llama_files(const nn::LlamaConfig& config, const std::optional<Tokenizer>& tokenizer,
                  Files files) {
  const nn::LlamaConfig c = config.completed();
  json all = settings_in(files, "config.json");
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
  // Without a class, transformers would choose one by the model's type, and not the one that read
  // these files.
  json settings = settings_in(files, "tokenizer_config.json");
  if (tokenizer && settings["tokenizer_class"].is_null()) {
    settings["tokenizer_class"] = "GPT2Tokenizer";
    files["tokenizer_config.json"] = settings.dump(2) + "\n";
  }
  return files;
}

}  // namespace lockstep
