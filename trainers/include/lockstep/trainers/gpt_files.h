// A GPT or a Llama in a folder, as Hugging Face keeps one: config.json, model.safetensors and a
// tokenizer. Nothing here is a collective.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/tokenizer.h>
#include <lockstep/nn/models.h>
#include <lockstep/trainers/model_file.h>

namespace lockstep {

/// What such a folder holds.
template <class Config>
struct SavedTextModel {
  Config config;
  SavedModel weights;  ///< For a Model of `make_gpt(config)` or `make_llama(config)`.
  std::optional<Tokenizer> tokenizer;

  /// By name: config.json, and what else stays true of the model when it is trained further, such
  /// as generation_config.json, chat templates and a licence.
  std::map<std::string, std::string> files;

  std::vector<std::int64_t> end_tokens;  ///< For `GenerateOptions`.
};

using SavedGPT = SavedTextModel<nn::GPTConfig>;
using SavedLlama = SavedTextModel<nn::LlamaConfig>;

/// `path` is the folder, or a model file or checkpoint in it. The weights may also be in shards.
/// Throws an Error of kind `input` that names the file and what is wrong with it, or the setting
/// that Lockstep does not have.
SavedGPT read_gpt(const std::filesystem::path& path, Reading reading = Reading::now);
SavedLlama read_llama(const std::filesystem::path& path, Reading reading = Reading::now);

/// The names and contents of the files that Hugging Face needs beside model.safetensors.
/// If the model was read from a folder, pass its `files` too. They are carried over, and
/// config.json keeps every setting that has not changed.
std::map<std::string, std::string> gpt_files(const nn::GPTConfig& config,
                                             const std::optional<Tokenizer>& tokenizer,
                                             std::map<std::string, std::string> files = {});
std::map<std::string, std::string> llama_files(const nn::LlamaConfig& config,
                                               const std::optional<Tokenizer>& tokenizer,
                                               std::map<std::string, std::string> files = {});

}  // namespace lockstep
