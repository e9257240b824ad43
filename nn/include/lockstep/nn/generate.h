#pragma once

#include <cstdint>
#include <functional>
#include <source_location>
#include <vector>

#include <lockstep/nn/model.h>

namespace lockstep::nn {

struct GenerateOptions {
  std::int64_t count = 0;    ///< The most tokens to add.
  std::int64_t context = 0;  ///< The most tokens that the model may see at once.

  /// The scores are divided by this before a token is drawn. So a lower temperature makes likely
  /// tokens even likelier, and 0 always takes the likeliest.
  float temperature = 1;
  std::uint64_t seed = 0;

  /// The text ends when the model chooses one of these, which is then left out.
  std::vector<std::int64_t> end_tokens;
};

/// Continues `prompt`, which needs at least one token. It calls `use` with each new token as soon
/// as that is chosen. The tokens are the same on every machine.
///
/// Only the latest token passes through the model, since an AttentionCache remembers the earlier
/// ones. A Module that works on the axis of tokens in another way, or asks for its length, gets all
/// tokens each time instead. When the context is full, the older half of them is dropped.
void generate(const Model& model, std::vector<std::int64_t> prompt, const GenerateOptions& options,
              const std::function<void(std::int64_t token)>& use,
              std::source_location where = std::source_location::current());

}  // namespace lockstep::nn
