#include <algorithm>

#include <lockstep/data/detail/safetensors.h>
#include <lockstep/data/detail/text_file.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/gpt_files.h>

#include "base/errors.h"
#include "base/json.h"
#include "base/text.h"
#include "trainers/loss_monitor.h"

namespace lockstep {
namespace {

using namespace detail;
using nlohmann::json;

std::filesystem::path folder_of(const std::filesystem::path& path) {
  std::error_code ignored;
  return is_directory(path, ignored) ? path : path.has_parent_path() ? path.parent_path() : ".";
}

/// The choices in a config.json that make it GPT-2. All but the first are defaults.
json gpt2_choices() {
  return {{"model_type", "gpt2"},         {"activation_function", "gelu_new"},
          {"add_cross_attention", false}, {"scale_attn_by_inverse_layer_idx", false},
          {"scale_attn_weights", true},   {"tie_word_embeddings", true}};
}

json parse_config(const std::string& file) {
  json all = parse_json(read_model_text(file), file);
  if (!all.is_object()) bad_input("{} is damaged: it is not a JSON object", file);
  return all;
}

nn::GPTConfig read_config(const std::string& file) try {
  json all = parse_config(file);
  const auto shown = [](const json& value) {
    return quote(value.is_string() ? value.get<std::string>() : value.dump());
  };
  if (all["model_type"] != "gpt2") {
    bad_input("{} has the model_type {}, but of Hugging Face's models Lockstep has only 'gpt2'",
              file, shown(all["model_type"]));
  }
  if (all.value("activation_function", "") == "gelu_pytorch_tanh") all.erase("activation_function");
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
  const std::filesystem::path folder = folder_of(path);
  std::error_code ignored;
  if (!exists(folder / "config.json", ignored)) {
    const std::string file = read_model(path).file;
    bad_input("{} needs its config.json beside it; bring the model's whole folder", file);
  }
  const nn::GPTConfig config = read_config(folder / "config.json");
  if (folder == path && !exists(folder / "model.safetensors", ignored)) {
    bad_input(
        "{} has no model.safetensors. Download that too, or have transformers write it with "
        "save_pretrained(folder, max_shard_size='100GB')",
        folder.string());
  }
  SavedGPT saved{config, read_model(path), Tokenizer::read(folder)};
  use_own_names(saved.weights);
  // Before a model is made, which sizes that are wrong could make too large for memory.
  double stored = 0;
  for (const auto& [name, array] : saved.weights.parameters)
    stored += static_cast<double>(array.elements());
  if (const double described = nn::make_gpt(config).count_weights(); described != stored) {
    bad_input("{} holds {:.0f} weights, but the config.json beside it describes {:.0f}",
              saved.weights.file, stored, described);
  }
  return saved;
}

std::map<std::string, std::string> gpt_files(const nn::GPTConfig& config,
                                             const std::optional<Tokenizer>& tokenizer) {
  const std::optional<std::int64_t> end = tokenizer ? tokenizer->end_of_text() : std::nullopt;
  json all = gpt2_choices();
  all.update({{"architectures", json::array({"GPT2LMHeadModel"})},
              {"vocab_size", config.vocabulary},
              {"n_positions", config.context},
              {"n_embd", config.width},
              {"n_layer", config.layers},
              {"n_head", config.heads},
              {"layer_norm_epsilon", as_written(config.epsilon)}});
  for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"})
    all[key] = as_written(config.dropout);
  for (const char* key : {"bos_token_id", "eos_token_id"}) all[key] = end ? json(*end) : json();
  std::map<std::string, std::string> files{{"config.json", all.dump(2) + "\n"}};
  if (tokenizer) files.insert(tokenizer->files().begin(), tokenizer->files().end());
  return files;
}

std::optional<std::string> kind_of_model(const std::filesystem::path& path) {
  const auto has_transformers_config = [&] {
    try {
      return parse_config(folder_of(path) / "config.json").contains("model_type");
    } catch (const std::exception&) {
      return false;
    }
  };
  std::optional<Safetensors> file;
  try {
    file.emplace(folder_of(path) == path ? path / "model.safetensors" : path);
  } catch (const Error&) {
    if (folder_of(path) == path && has_transformers_config()) return "gpt";
    return std::nullopt;
  }
  if (file->metadata().contains("lockstep_checkpoint")) return std::nullopt;
  const auto has = [&](std::string_view ending, int axes) {
    return std::ranges::any_of(file->entries(), [&](const auto& named) {
      return named.first.ends_with(ending) && named.second.shape.axes() == axes;
    });
  };
  // A weight of one axis is a norm's, which the other two models lack.
  if (has("wte.weight", 2) || (has("weight", 1) && has_transformers_config())) return "gpt";
  return has("weight", 4) ? "cnn" : "mlp";
}

}  // namespace lockstep
