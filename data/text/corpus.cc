#include "data/text/corpus.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <fmt/ranges.h>

#include "base/errors.h"
#include "data/shared_data.h"
#include "data/text/documents.h"

namespace lockstep::detail {
namespace {

using TokenList = std::vector<std::int32_t>;

/// Three lists: the tokens of each of two parts, and the bytes of the characters that a new
/// tokenizer has. What does not come from a text is empty.
using Encoded = std::array<TokenList, 3>;

/// The files of a request. Every rank finds these, and then one or all of them read the texts.
class Reading {
 public:
  Reading(const TextRequest& request, Purpose purpose) : request_(request) {
    if (request.context < 1) bad_argument("a context cannot have {} tokens", request.context);
    const Offer offer = files_at(request.path, !request.vocabulary, warnings);
    parts_ = {purpose == Purpose::scoring ? offer.test.value_or(offer.train) : offer.train};
    if (purpose == Purpose::training && request.test_path) {
      const Offer other = files_at(*request.test_path, false, warnings);
      parts_.push_back(other.test.value_or(other.train));
    } else if (purpose == Purpose::training && offer.test) {
      parts_.push_back(*offer.test);
    }
    if (request.text_field && !has_text())
      bad_input("TextRequest::text_field is for JSON records, but {} holds tokens", request.path);
  }

  bool has_text() const { return std::ranges::any_of(parts_, is_text); }

  Encoded encode() {
    std::vector<std::vector<Document>> documents(parts_.size());
    std::vector<std::string_view> texts;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      if (is_text(parts_[i])) documents[i] = read_part(parts_[i]);
      for (const Document& document : documents[i]) texts.push_back(document.text);
    }
    const Tokenizer tokenizer =
        request_.tokenizer ? *request_.tokenizer : Tokenizer::of_characters(texts);
    Encoded encoded;
    for (std::size_t i = 0; i < parts_.size(); ++i)
      encoded.at(i) = tokenizer.encode_all(std::exchange(documents[i], {}));
    for (std::int64_t token = 0; makes_tokenizer() && token < tokenizer.size(); ++token) {
      std::string unfinished;
      std::ranges::copy(tokenizer.decode(token, unfinished), std::back_inserter(encoded.back()));
    }
    return encoded;
  }

  /// `list` makes Tokens of one of the encoded lists, by its index and a name.
  Corpus finish(const std::function<Tokens(std::size_t, const std::string&)>& list) {
    Corpus corpus{.tokenizer = request_.tokenizer, .warnings = std::move(warnings)};
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const auto& [name, paths] = parts_[i];
      corpus.parts.push_back(
          std::make_shared<Tokens>(is_text(parts_[i]) ? list(i, name) : Tokens(name, paths)));
    }
    if (makes_tokenizer()) {
      const Tokens characters = list(2, request_.path);
      std::vector<std::int64_t> bytes(characters.size());
      characters.read(0, bytes);
      corpus.tokenizer = Tokenizer::of_characters({std::string(bytes.begin(), bytes.end())});
    }
    return corpus;
  }

  Corpus finish(Encoded encoded) {
    return finish([&](std::size_t i, const std::string& name) {
      return Tokens(name, std::move(encoded.at(i)));
    });
  }

  Warnings warnings;

 private:
  static bool is_text(const FileList& files) { return !holds_tokens(files.paths.front()); }

  bool makes_tokenizer() const {
    return !request_.vocabulary && !request_.tokenizer && std::ranges::all_of(parts_, is_text);
  }

  std::vector<Document> read_part(const FileList& files) {
    std::vector<Document> documents = read_documents(files, request_.text_field, warnings);
    if (!request_.tokenizer && !makes_tokenizer()) {
      bad_input(
          "{} is text, but the model is one of token numbers and has no tokenizer.json; give it a "
          ".bin or .npy file",
          files.name);
    }
    // With no token to go between documents, each starts on a line of its own.
    if (request_.tokenizer && request_.tokenizer->end_of_text()) return documents;
    for (std::size_t i = 0; i + 1 < documents.size(); ++i) {
      if (!documents[i].text.ends_with('\n')) documents[i].text += '\n';
    }
    return documents;
  }

  const TextRequest& request_;
  std::vector<FileList> parts_;
};

/// Equal on the ranks that would get the same tokens.
std::string key_of(const TextRequest& r, Purpose purpose) {
  return fmt::format(
      "{} {}",
      std::tuple(r.path, r.test_path.value_or(""), r.text_field.value_or(""),
                 r.vocabulary.has_value(), purpose == Purpose::training),
      fmt::join(r.tokenizer ? r.tokenizer->files() : std::map<std::string, std::string>(), " "));
}

/// The lengths of the lists come first, and then the lists.
using Lengths = std::array<std::int64_t, std::tuple_size_v<Encoded>>;

void write_lists(const Encoded& encoded, const HostGroup::Append& append) {
  const auto append_numbers = [&](const auto& numbers) {
    append({reinterpret_cast<const char*>(numbers.data()), std::span(numbers).size_bytes()});
  };
  Lengths lengths{};
  std::ranges::transform(encoded, lengths.begin(), std::ranges::ssize);
  append_numbers(lengths);
  std::ranges::for_each(encoded, append_numbers);
}

Corpus finish_from_memory(Reading& reading, const SharedBuffer& shared) {
  const Lengths& lengths = *static_cast<const Lengths*>(shared.memory.get());
  const auto* const lists = reinterpret_cast<const std::int32_t*>(&lengths + 1);
  return reading.finish([&](std::size_t i, const std::string& name) {
    const std::int64_t earlier = std::reduce(lengths.begin(), lengths.begin() + i);
    return Tokens(name, {shared.memory, lists + earlier}, lengths.at(i));
  });
}

}  // namespace

Corpus read_corpus(const TextRequest& request, Purpose purpose) {
  Reading reading(request, purpose);
  return reading.finish(reading.encode());
}

Corpus read_corpus(const Group& group, const TextRequest& request, Purpose purpose,
                   std::source_location where) {
  Reading reading(request, purpose);
  const HostGroup readers = fellow_readers(group, key_of(request, purpose), where);
  std::optional<Encoded> encoded;
  if (readers.leads()) encoded = reading.encode();
  // Files of tokens are not held in memory, so it does not matter whether they can be shared.
  Warnings unimportant;
  const SharedBuffer shared = share_among(
      readers, "text", [&](const auto& append) { write_lists(*encoded, append); },
      reading.has_text() ? reading.warnings : unimportant, where);
  if (shared.memory) return finish_from_memory(reading, shared);
  return reading.finish(encoded ? std::move(*encoded) : reading.encode());
}

}  // namespace lockstep::detail
