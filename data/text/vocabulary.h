#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace lockstep::detail {

/// What a Tokenizer knows.
struct Vocabulary {
  /// Two neighbouring tokens become `result`. Merges of a lower `rank` are done first.
  struct Merge {
    std::int32_t rank;
    std::int32_t result;
  };
  static std::uint64_t pair_of(std::int32_t left, std::int32_t right) {
    return (static_cast<std::uint64_t>(left) << 32) | static_cast<std::uint32_t>(right);
  }

  bool has_byte_pairs = false;
  std::vector<std::string> bytes;                        ///< By token.
  std::unordered_map<std::string, std::int32_t> tokens;  ///< By their bytes.
  std::unordered_map<std::uint64_t, Merge> merges;       ///< By `pair_of`.
  std::map<std::string, std::int32_t> added;  ///< Found in a text as they are, before all else.
  std::map<std::string, std::string> files;
};

/// As `Tokenizer::read`.
std::optional<Vocabulary> read_vocabulary(const std::filesystem::path& folder);

/// Hugging Face's files for a tokenizer whose tokens are these characters.
std::map<std::string, std::string> files_for(const std::vector<std::string>& characters);

}  // namespace lockstep::detail
