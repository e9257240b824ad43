#pragma once

#include <lockstep/trainers/weights_file.h>

#include "trainers/files/safetensors.h"

namespace lockstep::detail {

void save_weights_with(Metadata metadata, const nn::Model& model,
                       const std::filesystem::path& path);

}  // namespace lockstep::detail
