#include <algorithm>
#include <set>

#include <lockstep/base/memory.h>
#include <lockstep/data/detail/text_file.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/gpt_files.h>

#include "base/errors.h"
#include "base/json.h"
#include "base/text.h"
#include "trainers/checks.h"
#include "trainers/runs/run_folder.h"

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
json parse_config(const std::string& text, const std::string& file) {
  json all = parse_json(text, file);
  if (!all.is_object()) bad_input("{} is damaged: it is not a JSON object", file);
  for (const auto& [other, own] : {std::pair("hidden_size", "n_embd"),
                                   {"max_position_embeddings", "n_positions"},
                                   {"num_attention_heads", "n_head"},
                                   {"num_hidden_layers", "n_layer"}}) {
    if (all.contains(other)) all[own] = all[other];
    all.erase(other);
  }
  return all;
}

nn::GPTConfig read_config(const std::string& text, const std::string& file) try {
  json all = parse_config(text, file);
  const auto shown = [](const json& value) {
    return quote(value.is_string() ? value.get<std::string>() : value.dump());
  };
  if (all["model_type"] != "gpt2") {
    bad_input("{} has the model_type {}, but of Hugging Face's models Lockstep has only 'gpt2'",
              file, shown(all["model_type"]));
  }
  // All of these are GELU by the same formula with tanh. Plain "gelu" is another function.
  for (const char* name : {"gelu_accurate", "gelu_fast", "gelu_python_tanh", "gelu_pytorch_tanh"}) {
    if (all.value("activation_function", "") == name) all.erase("activation_function");
  }
  const auto size = [&](const char* key, std::int64_t usual, std::int64_t most) {
    const json value = all.value(key, json(usual));
    if (value.is_number_integer() && value >= 1 && value <= most) return value.get<std::int64_t>();
    bad_input("{} has {} as its {}, which must be an integer from 1 to {}", file,
              quote(value.dump()), key, most);
  };
  const nn::GPTConfig config{.vocabulary = size("vocab_size", 50257, 1'000'000'000),
                             .context = size("n_positions", 1024, 1'000'000),
                             .width = size("n_embd", 768, 1'000'000),
                             .layers = size("n_layer", 12, 1000),
                             .heads = size("n_head", 12, 1'000'000),
                             .dropout = all.value("resid_pdrop", 0.1F),
                             .epsilon = all.value("layer_norm_epsilon", 1e-5F),
                             .deviation = 0};
  json required = gpt2_choices();
  if (!all["n_inner"].is_null()) required["n_inner"] = 4 * config.width;
  for (const auto& [key, value] : required.items()) {
    if (all.value(key, value) == value) continue;
    bad_input("{} has {} as its {}, but Lockstep has only GPT-2's {}", file, shown(all[key]), key,
              shown(value));
  }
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

/// transformers saves a large model in several files, which an index lists.
SavedModel read_shards(const std::filesystem::path& index) try {
  std::set<std::string> shards;
  const json all = parse_json(read_model_text(index), index.string());
  for (const json& shard : all.at("weight_map")) shards.insert(shard.get<std::string>());
  SavedModel whole{.file = index};
  const MemoryLimit limit = lowest_memory_limit();
  std::uint64_t bytes = 0;
  for (const std::string& shard : shards) {
    if (shard.find('/') != std::string::npos)
      bad_input("{} names {}, which is not in its folder", whole.file, quote(shard));
    SavedModel part = read_model(index.parent_path() / shard);
    for (const auto& [name, array] : part.parameters) bytes += array.elements() * sizeof(float);
    if (bytes > limit.bytes / 2)
      bad_input("the files that {} lists take over half of {}", whole.file, limit.name);
    whole.parameters.merge(part.parameters);
  }
  return whole;
} catch (const json::exception& error) {
  bad_input("{} is damaged: {}", index.string(), describe_json_error(error.what()));
}

SavedModel read_weights(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_directory(path, ignored) || exists(path / "model.safetensors", ignored))
    return read_model(path);
  const std::filesystem::path index = path / "model.safetensors.index.json";
  if (exists(index, ignored)) return read_shards(index);
  if (resumable_after(-1, path)) return read_model(path);
  bad_input(
      "{} has no model.safetensors. Download that too, or have transformers write it with "
      "save_pretrained",
      path.string());
}

/// Not every file: other weights and the model's card would describe the model before training.
std::map<std::string, std::string> files_to_carry(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  std::error_code ignored;
  for (const std::string place : {"", "additional_chat_templates/"}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder / place, ignored)) {
      const std::string name = entry.path().filename();
      const bool is_wanted = name == "generation_config.json" || name == "chat_template.json" ||
                             name.ends_with(".jinja") || name.starts_with("LICENSE") ||
                             name.starts_with("NOTICE");
      if (is_wanted && !name.starts_with('.') && !name.ends_with(".pdf") &&
          entry.is_regular_file(ignored))
        files[place + name] = read_model_text(entry.path());
    }
  }
  return files;
}

/// Files differ in a prefix, and older ones also hold each layer's mask and the tied weight twice.
void use_own_names(SavedModel& saved) {
  const auto head = saved.parameters.extract("lm_head.weight");
  std::map<std::string, Tensor> renamed;
  for (auto& [name, array] : saved.parameters) {
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) continue;
    if (!is_finite(array)) bad_input("{} holds weights that are not finite", saved.file);
    renamed[name.starts_with("transformer.") ? name : "transformer." + name] = std::move(array);
  }
  saved.parameters = std::move(renamed);
  if (head.empty()) return;
  const auto [tokens, is_new] =
      saved.parameters.try_emplace("transformer.wte.weight", std::move(head.mapped()));
  if (!is_new && !equal(tokens->second, head.mapped()))
    bad_input("{} has an lm_head of its own, but GPT-2's is tied to its wte", saved.file);
}

/// As it is written, and not with the digits that a double would add.
double as_written(float x) { return parse_number<double>(fmt::format("{}", x)).value_or(x); }

}  // namespace

SavedGPT read_gpt(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path parent = path.has_parent_path() ? path.parent_path() : ".";
  const std::filesystem::path folder = is_directory(path, ignored) ? path : parent;
  if (!exists(folder / "config.json", ignored)) {
    const std::string file = read_model(path).file;
    bad_input("{} needs its config.json beside it; bring the model's whole folder", file);
  }
  const std::string settings = read_model_text(folder / "config.json");
  const nn::GPTConfig config = read_config(settings, folder / "config.json");
  SavedGPT saved{config, read_weights(path), Tokenizer::read(folder), files_to_carry(folder)};
  saved.files["config.json"] = settings;
  use_own_names(saved.weights);
  // Before a model is made, which sizes that are wrong could make too large for memory.
  auto stored = static_cast<double>(saved.weights.weights.elements());
  for (const auto& [name, array] : saved.weights.parameters)
    stored += static_cast<double>(array.elements());
  if (const double described = nn::make_gpt(config).count_weights(); described != stored) {
    bad_input("{} holds {:.0f} weights, but the config.json beside it describes {:.0f}",
              saved.weights.file, stored, described);
  }
  return saved;
}

std::map<std::string, std::string> gpt_files(const nn::GPTConfig& config,
                                             const std::optional<Tokenizer>& tokenizer,
                                             std::map<std::string, std::string> files) {
  const std::optional<std::int64_t> end = tokenizer ? tokenizer->end_of_text() : std::nullopt;
  const bool is_new = !files.contains("config.json");
  json all = is_new ? gpt2_choices() : parse_config(files.at("config.json"), "config.json");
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
  for (const char* key : {"bos_token_id", "eos_token_id"})
    all.emplace(key, end ? json(*end) : json());
  // transformers would round the weights to the type that this names.
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (all.contains(key)) all[key] = "float32";
  }
  files["config.json"] = all.dump(2) + "\n";
  if (tokenizer) files.insert(tokenizer->files().begin(), tokenizer->files().end());
  return files;
}

}  // namespace lockstep
