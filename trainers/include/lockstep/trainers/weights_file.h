// A model's parameters as a safetensors file: each under its name, as in a PyTorch state_dict.
// Neither function is a collective.
#pragma once

#include <filesystem>

#include <lockstep/nn/model.h>

namespace lockstep {

/// Replaces the file, or throws an Error of kind `storage` and leaves it as it was. Call it on one
/// rank.
void save_weights(const nn::Model& model, const std::filesystem::path& path);

/// Takes any dtype, and a model on any device. Unless the file has exactly the model's names and
/// shapes, it throws an Error of kind `input` and leaves the model as it was.
void load_weights(nn::Model& model, const std::filesystem::path& path);

}  // namespace lockstep
