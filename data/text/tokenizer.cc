#include <algorithm>
#include <queue>
#include <set>

#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <lockstep/data/tokenizer.h>

#include "base/errors.h"
#include "base/text.h"
#include "data/files/source.h"
#include "data/text/vocabulary.h"
#include "data/text/words.h"

namespace lockstep {
namespace {

using detail::Vocabulary;

/// Takes the first character off `text`.
std::string_view take_character(std::string_view& text) {
  std::size_t length = 0;
  U8_FWD_1(text.data(), length, text.size());  // NOLINT(bugprone-inc-dec-in-conditions): ICU's.
  return std::exchange(text, text.substr(length)).substr(0, length);
}

/// As ICU reads it, with U+FFFD for what is not UTF-8.
icu::UnicodeString characters_of(std::string_view bytes) {
  return icu::UnicodeString::fromUTF8(icu::StringPiece(bytes));
}

/// Merges the neighbours of the lowest rank, the leftmost first, until no merge is left. A queue
/// keeps that quick in a very long word.
void merge_pairs(const Vocabulary& vocabulary, std::vector<std::int32_t>& tokens) {
  constexpr std::int32_t gone = -1;
  const std::int64_t count = std::ssize(tokens);
  std::vector<std::int64_t> next(count);
  std::vector<std::int64_t> previous(count);
  const auto merge_at = [&](std::int64_t i) -> const Vocabulary::Merge* {
    if (i < 0 || tokens[i] == gone || next[i] == count) return nullptr;
    const auto found = vocabulary.merges.find(Vocabulary::pair_of(tokens[i], tokens[next[i]]));
    return found == vocabulary.merges.end() ? nullptr : &found->second;
  };
  using RankAndPlace = std::pair<std::int32_t, std::int64_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> queue;
  const auto offer = [&](std::int64_t i) {
    if (const Vocabulary::Merge* merge = merge_at(i)) queue.emplace(merge->rank, i);
  };
  for (std::int64_t i = 0; i < count; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
    offer(i);
  }
  while (!queue.empty()) {
    const auto [rank, i] = queue.top();
    queue.pop();
    const Vocabulary::Merge* merge = merge_at(i);
    if (merge == nullptr || merge->rank != rank) continue;  // A neighbour has changed since.
    tokens[i] = merge->result;
    tokens[next[i]] = gone;
    next[i] = next[next[i]];
    if (next[i] < count) previous[next[i]] = i;
    offer(previous[i]);
    offer(i);
  }
  std::erase(tokens, gone);
}

/// Collects the tokens of one text after another.
class Encoder {
 public:
  explicit Encoder(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  /// The text must outlive the encoder.
  void add(std::string_view text, std::string_view name) {
    text_ = text;
    name_ = name;
    append(vocabulary_.before);
    add_pieces(text, 0);
    append(vocabulary_.after);
  }

  std::vector<std::int32_t> tokens;

 private:
  void append(const std::vector<std::int32_t>& more) {
    tokens.insert(tokens.end(), more.begin(), more.end());
  }

  /// Cuts the text at the added tokens of this round, and leaves the pieces to the next.
  void add_pieces(std::string_view text, std::size_t round) {
    if (round == vocabulary_.added.size()) return add_plain(text);
    // Of several that start in one place, the longest is the last in the order of the alphabet.
    std::map<std::size_t, std::pair<std::size_t, std::int32_t>> places;
    for (const auto& [added, token] : vocabulary_.added.at(round)) {
      for (std::size_t at = 0; (at = text.find(added, at)) != std::string_view::npos; ++at)
        places[at] = {at + added.size(), token};
    }
    std::size_t done = 0;
    for (const auto& [place, end_and_token] : places) {
      if (place < done) continue;
      add_pieces(text.substr(done, place - done), round + 1);
      tokens.push_back(end_and_token.second);
      done = end_and_token.first;
    }
    add_pieces(text.substr(done), round + 1);
  }

  void add_plain(std::string_view text) {
    if (vocabulary_.adds_space && !text.empty() && text.front() != ' ') {
      const std::string spaced = " " + std::string(text);
      const std::string_view word = detail::first_word(spaced);
      append(tokens_of(word, text));
      text.remove_prefix(word.size() - 1);
    }
    while (!text.empty()) {
      if (vocabulary_.has_byte_pairs) {
        const std::string_view word = detail::first_word(text);
        const auto [known, is_new] = known_words_.try_emplace(word);
        if (is_new) known->second = tokens_of(word, text);
        append(known->second);
        text.remove_prefix(word.size());
      } else {
        const std::string_view character = take_character(text);
        tokens.push_back(token_of(character, character));
      }
    }
  }

  /// `place` lies in the text, and is for messages.
  std::vector<std::int32_t> tokens_of(std::string_view word, std::string_view place) const {
    if (vocabulary_.ignores_merges) {
      const auto whole = vocabulary_.tokens.find(std::string(word));
      if (whole != vocabulary_.tokens.end()) return {whole->second};
    }
    constexpr std::size_t memory_per_byte = 64;  // For merge_pairs.
    if (const auto excess = detail::too_large(memory_per_byte * word.size())) {
      detail::bad_input(
          "{} has a word or a run of spaces of {} bytes on line {}. At {} bytes of memory for "
          "each, finding its tokens would take {}; break it up",
          name_, word.size(), line_of(place), memory_per_byte, *excess);
    }
    std::vector<std::int32_t> merged(word.size());
    for (std::size_t i = 0; i < word.size(); ++i) merged[i] = token_of(word.substr(i, 1), place);
    merge_pairs(vocabulary_, merged);
    return merged;
  }

  std::int32_t token_of(std::string_view piece, std::string_view place) const {
    const auto found = vocabulary_.tokens.find(std::string(piece));
    if (found != vocabulary_.tokens.end()) return found->second;
    const icu::UnicodeString character = characters_of(piece);
    std::string shown;
    detail::bad_input(
        "{} has {} (U+{:04X}) on line {}, and the model has no token for that. It knows only the "
        "characters of the text that it first learned from",
        name_, detail::quote(character.toUTF8String(shown)), character.char32At(0), line_of(place));
  }

  std::int64_t line_of(std::string_view place) const {
    return 1 + std::ranges::count(text_.substr(0, place.data() - text_.data()), '\n');
  }

  const Vocabulary& vocabulary_;
  std::string_view text_;
  std::string_view name_;
  std::unordered_map<std::string_view, std::vector<std::int32_t>> known_words_;
};

}  // namespace

Tokenizer::Tokenizer(Vocabulary vocabulary)
    : vocabulary_(std::make_shared<const Vocabulary>(std::move(vocabulary))) {}

Tokenizer Tokenizer::of_characters(const std::vector<std::string_view>& texts) {
  std::set<std::string_view> characters;  // UTF-8 sorts as Unicode does.
  for (std::string_view text : texts) {
    while (!text.empty()) characters.insert(take_character(text));
  }
  Vocabulary vocabulary;
  for (const std::string_view character : characters) {
    if (std::string again; characters_of(character).toUTF8String(again) != character)
      detail::bad_argument("a tokenizer needs text in UTF-8");
    vocabulary.tokens.emplace(character, vocabulary.bytes.size());
    vocabulary.bytes.emplace_back(character);
  }
  vocabulary.files = detail::files_for(vocabulary.bytes);
  return Tokenizer(std::move(vocabulary));
}

std::optional<Tokenizer> Tokenizer::read(const std::filesystem::path& folder) {
  std::optional<Vocabulary> vocabulary = detail::read_vocabulary(folder);
  if (!vocabulary) return std::nullopt;
  return Tokenizer(std::move(*vocabulary));
}

const std::map<std::string, std::string>& Tokenizer::files() const { return vocabulary_->files; }
std::int64_t Tokenizer::size() const { return std::ssize(vocabulary_->bytes); }
bool Tokenizer::has_byte_pairs() const { return vocabulary_->has_byte_pairs; }

std::optional<std::int64_t> Tokenizer::end_of_text() const { return vocabulary_->end_of_text; }

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, std::string_view name) const {
  Encoder encoder(*vocabulary_);
  encoder.add(text, name);
  return std::move(encoder.tokens);
}

std::vector<std::int32_t> Tokenizer::encode_all(const std::vector<Document>& documents) const {
  Encoder encoder(*vocabulary_);
  std::vector<std::int32_t>& tokens = encoder.tokens;
  // A list that grows by doubling needs room for two copies of itself.
  std::size_t bytes = 0;
  for (const Document& document : documents) bytes += document.text.size() + 1;
  if (!has_byte_pairs()) tokens.reserve(bytes);
  const std::optional<std::int32_t> end = vocabulary_->end_of_text;
  const bool starts_with_end = !vocabulary_->before.empty() && vocabulary_->before.front() == end;
  for (const Document& document : documents) {
    if (end && !tokens.empty() && tokens.back() != end && !starts_with_end) tokens.push_back(*end);
    encoder.add(document.text, document.name);
  }
  return std::move(tokens);
}

std::string Tokenizer::decode(std::optional<std::int64_t> token, std::string& unfinished) const {
  // A model may have more tokens than its tokenizer, to round their number up.
  if (token && *token >= 0 && *token < size()) unfinished += vocabulary_->bytes[*token];
  std::int64_t whole = std::ssize(unfinished);
  if (token) U8_TRUNCATE_IF_INCOMPLETE(unfinished.data(), 0, whole);
  std::string text;
  characters_of(std::string_view(unfinished).substr(0, whole)).toUTF8String(text);
  unfinished.erase(0, whole);
  return text;
}

}  // namespace lockstep
