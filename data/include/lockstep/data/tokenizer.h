// From text to tokens, and back.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

namespace detail {
struct Vocabulary;
}

/// Its tokens are either characters or GPT-2's byte pairs. All text is UTF-8. A copy is cheap.
class Tokenizer {
 public:
  /// A token for each character that occurs in the texts, numbered in Unicode's order.
  static Tokenizer of_characters(const std::vector<std::string_view>& texts);

  /// From a folder's tokenizer.json, or else its vocab.json and merges.txt, as Hugging Face saves
  /// them. Nothing if it has neither. Throws an Error of kind `input` if they are damaged, or are
  /// another kind of tokenizer's.
  static std::optional<Tokenizer> read(const std::filesystem::path& folder);

  /// By name, the files that `read` and Hugging Face take it from.
  const std::map<std::string, std::string>& files() const;

  /// Tokens count from 0 up to this.
  std::int64_t size() const;

  bool has_byte_pairs() const;

  /// The token "<|endoftext|>", which GPT-2 has between documents.
  std::optional<std::int64_t> end_of_text() const;

  /// Throws an Error of kind `input` for a character that has no token. It calls the text `name`.
  std::vector<std::int32_t> encode(std::string_view text, std::string_view name = "the text") const;

  /// Adds a token to a text that is being printed, and returns the characters that are now whole.
  /// A token may end within a character, whose first bytes then wait in `unfinished`. Bytes that
  /// are no character become U+FFFD. Pass no token at the end.
  std::string decode(std::optional<std::int64_t> token, std::string& unfinished) const;

 private:
  explicit Tokenizer(detail::Vocabulary vocabulary);

  std::shared_ptr<const detail::Vocabulary> vocabulary_;
};

}  // namespace lockstep
