#include <algorithm>
#include <queue>
#include <set>

#include <unicode/regex.h>
#include <unicode/utf8.h>

#include <lockstep/data/tokenizer.h>

#include "base/errors.h"
#include "base/text.h"
#include "data/text/vocabulary.h"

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

class Encoder {
 public:
  Encoder(const Vocabulary& vocabulary, std::string_view text, std::string_view name)
      : vocabulary_(vocabulary), text_(text), name_(name) {}

  std::vector<std::int32_t> encode() {
    std::size_t done = 0;
    for (const auto& [place, added] : places_of_added_tokens()) {
      if (place < done) continue;
      add_plain(text_.substr(done, place - done));
      tokens_.push_back(vocabulary_.added.at(added));
      done = place + added.size();
    }
    add_plain(text_.substr(done));
    return std::move(tokens_);
  }

 private:
  /// Of several that start in one place, the longest.
  std::map<std::size_t, std::string> places_of_added_tokens() const {
    std::map<std::size_t, std::string> places;
    for (const auto& [added, token] : vocabulary_.added) {
      for (std::size_t at = 0; (at = text_.find(added, at)) != std::string_view::npos; ++at)
        places[at] = added;  // They come in the order of the alphabet.
    }
    return places;
  }

  void add_plain(std::string_view text) {
    if (vocabulary_.has_byte_pairs) return add_words(text);
    while (!text.empty()) tokens_.push_back(token_of(take_character(text)));
  }

  /// GPT-2 cuts a text into words, and merges only within each.
  void add_words(std::string_view text) {
    UErrorCode status = U_ZERO_ERROR;
    if (!words_) {
      words_.emplace(
          uR"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)", 0,
          status);
      words_->setStackLimit(0, status);
    }
    const icu::LocalUTextPointer input(
        utext_openUTF8(nullptr, text.data(), static_cast<std::int64_t>(text.size()), &status));
    words_->reset(input.getAlias());
    while (words_->find(status) != 0) {
      const std::int64_t begin = words_->start64(status);
      const std::string_view word = text.substr(begin, words_->end64(status) - begin);
      const auto [known, is_new] = known_words_.try_emplace(word);
      if (is_new) {
        for (std::size_t i = 0; i < word.size(); ++i)
          known->second.push_back(token_of(word.substr(i, 1)));
        merge_pairs(vocabulary_, known->second);
      }
      tokens_.insert(tokens_.end(), known->second.begin(), known->second.end());
    }
    if (U_FAILURE(status) != 0)
      detail::bad_input("{} cannot be cut into words: {}", name_, u_errorName(status));
  }

  /// `piece` lies in the text.
  std::int32_t token_of(std::string_view piece) const {
    const auto found = vocabulary_.tokens.find(std::string(piece));
    if (found != vocabulary_.tokens.end()) return found->second;
    const icu::UnicodeString character = characters_of(piece);
    std::string shown;
    detail::bad_input(
        "{} has {} (U+{:04X}) on line {}, and the model has no token for that. It knows only the "
        "characters of the text that it first learned from",
        name_, detail::quote(character.toUTF8String(shown)), character.char32At(0),
        1 + std::ranges::count(text_.substr(0, piece.data() - text_.data()), '\n'));
  }

  const Vocabulary& vocabulary_;
  std::string_view text_;
  std::string_view name_;
  std::optional<icu::RegexMatcher> words_;
  std::unordered_map<std::string_view, std::vector<std::int32_t>> known_words_;
  std::vector<std::int32_t> tokens_;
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

std::optional<std::int64_t> Tokenizer::end_of_text() const {
  const auto found = vocabulary_->added.find("<|endoftext|>");
  if (found == vocabulary_->added.end()) return std::nullopt;
  return found->second;
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, std::string_view name) const {
  return Encoder(*vocabulary_, text, name).encode();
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
