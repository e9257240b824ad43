// What the folders of a GPT and a Llama have in common.
#pragma once

#include <lockstep/trainers/gpt_files.h>

#include "base/json.h"

namespace lockstep::detail {

/// A config.json, whose errors name the file and the setting.
struct ModelConfig {
  ModelConfig(const std::string& text, std::string file_name);

  /// Throws unless its model_type is `type`.
  void require_type(std::string_view type) const;

  /// A whole number from 1 to `most`. It is `usual` if the key is missing or null.
  std::int64_t size(const char* key, std::int64_t usual, std::int64_t most) const;

  /// It is `usual` if the key is missing.
  float number(const char* key, float usual) const;

  /// Throws if a key of `required` has another value here. `owner` is such as "GPT-2's".
  void require(const nlohmann::json& required, std::string_view owner) const;

  std::string file;
  nlohmann::json all;
};

/// The folder that `path` stands for. Throws unless that has a config.json.
std::filesystem::path folder_with_config(const std::filesystem::path& path);

/// The weights of a folder, which may be in shards, or those of one file. They are all finite,
/// and still `in_file`.
SavedModel read_hugging_face_weights(const std::filesystem::path& path);

/// config.json, and the files that stay true of a model when it is trained further.
std::map<std::string, std::string> files_to_carry(const std::filesystem::path& folder);

/// The `eos_token_id`s of generation_config.json, or else of config.json.
std::vector<std::int64_t> end_tokens_in(const std::map<std::string, std::string>& files,
                                        const std::filesystem::path& folder);

/// The file of a model without its head names the weights without this `prefix`. This adds it.
void put_under(const std::string& prefix, SavedModel& saved);

/// Leaves a tied weight under the name of the embedding alone. A file may have either or both.
void tie_head_to(const std::string& embedding, SavedModel& saved);

/// Ends the reading. Throws unless the layers have as many weights, since sizes that are wrong
/// could make a model too large for memory.
SavedModel weights_for(const nn::Layer& layers, SavedModel saved, Reading reading);

/// As it is written, and not with the digits that a double would add.
double as_written(float x);

/// Adds to `files` the finished config.json, and the tokenizer's files.
std::map<std::string, std::string> with_config(nlohmann::json config,
                                               const std::optional<Tokenizer>& tokenizer,
                                               std::map<std::string, std::string> files);

}  // namespace lockstep::detail
