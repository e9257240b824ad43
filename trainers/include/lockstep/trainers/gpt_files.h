// A GPT in a folder, as Hugging Face keeps one: config.json, model.safetensors and a tokenizer.
// Nothing here is a collective.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include <lockstep/data/tokenizer.h>
#include <lockstep/nn/models.h>
#include <lockstep/trainers/model_file.h>

namespace lockstep {

/// What such a folder holds.
struct SavedGPT {
  nn::GPTConfig config;
  SavedModel weights;  ///< For a Model of `make_gpt(config)`.
  std::optional<Tokenizer> tokenizer;

  /// By name: config.json, and what else stays true of the model when it is trained further, such
  /// as generation_config.json, chat templates and a licence.
  std::map<std::string, std::string> files;
};

/// `path` is the folder, or a model file or checkpoint in it. The weights may also be in shards.
/// Throws an Error of kind `input` that names the file and what is wrong with it, or how its model
/// differs from GPT-2.
SavedGPT read_gpt(const std::filesystem::path& path);

/// The names and contents of the files that Hugging Face needs beside a GPT's model.safetensors.
/// If the model came from `read_gpt`, pass its `files` too. They are carried over, and config.json
/// keeps every setting that has not changed.
std::map<std::string, std::string> gpt_files(const nn::GPTConfig& config,
                                             const std::optional<Tokenizer>& tokenizer,
                                             std::map<std::string, std::string> files = {});

}  // namespace lockstep
