#include "trainers/runs/hugging_face.h"

#include <set>

#include <lockstep/data/detail/text_file.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/text.h"
#include "nn/weights/places.h"
#include "trainers/checks.h"
#include "trainers/runs/run_folder.h"

namespace lockstep::detail {
namespace {

using nlohmann::json;

std::string shown(const json& value) {
  return quote(value.is_string() ? value.get<std::string>() : value.dump());
}

/// transformers saves a large model in several files, which an index lists.
SavedModel read_shards(const std::filesystem::path& index) try {
  std::set<std::string> shards;
  const json all = parse_json(read_model_text(index), index.string());
  for (const json& shard : all.at("weight_map")) shards.insert(shard.get<std::string>());
  SavedModel whole{.file = index};
  for (const std::string& shard : shards) {
    if (shard.find('/') != std::string::npos)
      bad_input("{} names {}, which is not in its folder", whole.file, quote(shard));
    whole.in_file.merge(read_model(index.parent_path() / shard, Reading::later).in_file);
  }
  return whole;
} catch (const json::exception& error) {
  bad_input("{} is damaged: {}", index.string(), describe_json_error(error.what()));
}

SavedModel read_weights(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!is_directory(path, ignored) || exists(path / "model.safetensors", ignored))
    return read_model(path, Reading::later);
  const std::filesystem::path index = path / "model.safetensors.index.json";
  if (exists(index, ignored)) return read_shards(index);
  if (resumable_after(-1, path)) return read_model(path, Reading::later);
  bad_input(
      "{} has no model.safetensors. Download that too, or have transformers write it with "
      "save_pretrained",
      path.string());
}

/// Whether that `holds` for every piece of the array.
bool all_pieces(const ArrayInFile& array,
                const std::function<bool(std::int64_t first, const ConstView&)>& holds) {
  for (const auto [first, end] : pieces_of(array.shape.elements())) {
    Tensor piece = Tensor::empty({end - first});
    array.read(first, piece);
    if (!holds(first, piece)) return false;
  }
  return true;
}

}  // namespace

ModelConfig::ModelConfig(const std::string& text, std::string file_name)
    : file(std::move(file_name)), all(parse_json(text, file)) {
  if (!all.is_object()) bad_input("{} is damaged: it is not a JSON object", file);
}

void ModelConfig::require_type(std::string_view type) const {
  const json own = all.value("model_type", json());
  if (own == type) return;
  bad_input(
      "{} has the model_type {}, and not '{}'. Of Hugging Face's models, Lockstep has 'gpt2' and "
      "'llama'",
      file, shown(own), type);
}

std::int64_t ModelConfig::size(const char* key, std::int64_t usual, std::int64_t most) const {
  const json value = all.value(key, json());
  if (value.is_null()) return usual;
  if (value.is_number_integer() && value >= 1 && value <= most) return value.get<std::int64_t>();
  bad_input("{} has {} as its {}, which must be an integer from 1 to {}", file, quote(value.dump()),
            key, most);
}

float ModelConfig::number(const char* key, float usual) const {
  const json value = all.value(key, json(usual));
  if (value.is_number()) return value.get<float>();
  bad_input("{} has {} as its {}, which must be a number", file, quote(value.dump()), key);
}

void ModelConfig::require(const json& required, std::string_view owner) const {
  for (const auto& [key, value] : required.items()) {
    if (all.value(key, value) == value) continue;
    bad_input("{} has {} as its {}, but Lockstep has only {} {}", file, shown(all.at(key)), key,
              owner, shown(value));
  }
}

std::filesystem::path folder_with_config(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path parent = path.has_parent_path() ? path.parent_path() : ".";
  std::filesystem::path folder = is_directory(path, ignored) ? path : parent;
  if (exists(folder / "config.json", ignored)) return folder;
  const std::string file = read_model(path, Reading::later).file;
  bad_input("{} needs its config.json beside it; bring the model's whole folder", file);
}

SavedModel read_hugging_face_weights(const std::filesystem::path& path) {
  SavedModel saved = read_weights(path);
  // Older files also hold what every layer can compute: GPT-2's mask, or a Llama's frequencies.
  std::erase_if(saved.in_file, [](const auto& named) {
    return named.first.ends_with(".attn.bias") || named.first.ends_with(".attn.masked_bias") ||
           named.first.ends_with("rotary_emb.inv_freq");
  });
  for (const auto& [name, array] : saved.in_file) {
    if (!all_pieces(
            array, [](std::int64_t /*first*/, const ConstView& piece) { return is_finite(piece); }))
      bad_input("{} holds weights that are not finite", saved.file);
  }
  return saved;
}

// Not every file: other weights and the model's card would describe the model before training.
std::map<std::string, std::string> files_to_carry(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files{
      {"config.json", read_model_text(folder / "config.json")}};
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

std::vector<std::int64_t> end_tokens_in(const std::map<std::string, std::string>& files,
                                        const std::filesystem::path& folder) {
  for (const char* name : {"generation_config.json", "config.json"}) {
    if (!files.contains(name)) continue;
    const ModelConfig config(files.at(name), folder / name);
    const json given = config.all.value("eos_token_id", json());
    std::vector<std::int64_t> tokens;
    for (const json& token : given) {  // One number counts as a list of one, and null as empty.
      if (!token.is_number_integer())
        bad_input("{} has {} as its eos_token_id, which is no token", config.file, shown(given));
      tokens.push_back(token);
    }
    if (!tokens.empty()) return tokens;
  }
  return {};
}

void put_under(const std::string& prefix, SavedModel& saved) {
  for (auto& [name, array] : std::exchange(saved.in_file, {})) {
    const bool is_right = name.empty() || name.starts_with(prefix) || name == "lm_head.weight";
    saved.in_file[is_right ? name : prefix + name] = std::move(array);
  }
}

void tie_head_to(const std::string& embedding, SavedModel& saved) {
  const auto head = saved.in_file.extract("lm_head.weight");
  if (head.empty()) return;
  const auto [tokens, is_new] = saved.in_file.try_emplace(embedding, head.mapped());
  const auto is_in_head = [&](std::int64_t first, const ConstView& piece) {
    Tensor other = Tensor::empty(piece.shape());
    head.mapped().read(first, other);
    return equal(piece, other);
  };
  if (is_new ||
      (tokens->second.shape == head.mapped().shape && all_pieces(tokens->second, is_in_head)))
    return;
  bad_input("{} has an lm_head of its own, but its config.json ties that to {}", saved.file,
            embedding);
}

SavedModel weights_for(const nn::Layer& layers, SavedModel saved, Reading reading) {
  if (saved.count_weights() == layers.count_weights())
    return finish_reading(std::move(saved), reading);
  bad_input("{} holds {:.0f} weights, but the config.json beside it describes {:.0f}", saved.file,
            saved.count_weights(), layers.count_weights());
}

double as_written(float x) { return parse_number<double>(fmt::format("{}", x)).value_or(x); }

std::map<std::string, std::string> with_config(json config,
                                               const std::optional<Tokenizer>& tokenizer,
                                               std::map<std::string, std::string> files) {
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

}  // namespace lockstep::detail
