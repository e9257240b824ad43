#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <lockstep/nn/model.h>

namespace lockstep::nn {

/// For `generate`.
struct GenerateOptions {
  std::int64_t count = 0;    ///< Of tokens to add.
  std::int64_t context = 0;  ///< The most tokens that the model may see at once.

  /// Scores are divided by it, so a lower one makes likely tokens likelier. 0 takes the likeliest.
  float temperature = 1;
  std::uint64_t seed = 0;
};

/// Goes on from `prompt`, which has at least one token, and gives `use` each new token at once. The
/// tokens are the same on every machine.
///
/// Only the latest token passes through the model, and an AttentionCache has the rest. When the
/// context is full, the model begins again with the later half of it.
void generate(const Model& model, std::vector<std::int64_t> prompt, const GenerateOptions& options,
              const std::function<void(std::int64_t token)>& use);

}  // namespace lockstep::nn
