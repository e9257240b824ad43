#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include <lockstep/data/text.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "data/shared_data.h"
#include "data/text/corpus.h"

namespace lockstep {
namespace {

using namespace detail;

/// Three lists: the tokens of each of two parts, and the bytes of the characters that a new
/// tokenizer has. What does not come from a text is empty.
using Encoded = std::array<std::vector<std::int32_t>, 3>;
using EncodedView = std::array<std::span<const std::int32_t>, 3>;

enum class Purpose : std::uint8_t { training, scoring };

struct Corpus {
  /// What to learn from or to score, and then perhaps what to test on.
  std::vector<std::shared_ptr<const Tokens>> parts;
  std::optional<Tokenizer> tokenizer;
  Warnings warnings;
};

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
      for (const Document& document : documents[i]) {
        texts.push_back(document.text);
        if (document.prompt) texts.push_back(*document.prompt);
      }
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

  /// The `lists` live as long as their `owner`.
  Corpus finish(const EncodedView& lists, const std::shared_ptr<const void>& owner) {
    Corpus corpus{.tokenizer = request_.tokenizer, .warnings = std::move(warnings)};
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      corpus.parts.push_back(std::make_shared<Tokens>(
          is_text(parts_[i]) ? Tokens(parts_[i].name, lists.at(i), owner) : Tokens(parts_[i])));
    }
    if (makes_tokenizer())
      corpus.tokenizer = Tokenizer::of_characters({std::string(lists[2].begin(), lists[2].end())});
    return corpus;
  }

  Corpus finish(Encoded encoded) {
    const auto kept = std::make_shared<const Encoded>(std::move(encoded));
    return finish({kept->at(0), kept->at(1), kept->at(2)}, kept);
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
    const bool has_prompts =
        std::ranges::any_of(documents, [](const Document& one) { return one.prompt.has_value(); });
    const bool has_end_token = request_.tokenizer && request_.tokenizer->end_of_text();
    for (Document& document : documents) {
      if (has_prompts && !document.prompt) document.prompt = "";
      // With no token to go between documents, each starts on a line of its own.
      const bool needs_end = has_prompts || &document != &documents.back();
      if (needs_end && !has_end_token && !document.text.ends_with('\n')) document.text += '\n';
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

EncodedView lists_in(const SharedBuffer& shared) {
  const Lengths& lengths = *static_cast<const Lengths*>(shared.memory.get());
  const std::span first(reinterpret_cast<const std::int32_t*>(&lengths + 1), lengths[0]);
  const std::span second(first.data() + first.size(), lengths[1]);
  return {first, second, std::span(second.data() + second.size(), lengths[2])};
}

Corpus read_corpus(const TextRequest& request, Purpose purpose) {
  Reading reading(request, purpose);
  return reading.finish(reading.encode());
}

/// A collective, which keeps the tokens of a text once on each host.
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
  if (shared.memory) return reading.finish(lists_in(shared), shared.memory);
  return reading.finish(encoded ? std::move(*encoded) : reading.encode());
}

/// What one pass over all the tokens finds.
struct Scan {
  std::int64_t vocabulary = 0;
  std::string hash;

  /// So that a bad token is found before the run, and not hours into it.
  void add(const Tokens& tokens, std::optional<std::int64_t> of_model) {
    const std::int64_t limit = of_model.value_or(std::numeric_limits<std::int32_t>::max());
    std::vector<std::int64_t> piece;
    for (std::int64_t first = 0; first < tokens.size(); first += std::ssize(piece)) {
      piece.resize(std::min<std::int64_t>(tokens.size() - first, 1 << 16));
      tokens.read(first, piece);
      for (std::int64_t i = 0; i < std::ssize(piece); ++i) {
        const std::int64_t token = piece[i] < 0 && tokens.has_prompts() ? ~piece[i] : piece[i];
        if (token < 0 || token >= limit) {
          bad_input("{}, but {} is from 0 to {}", tokens.describe(first + i),
                    of_model ? "the model's vocabulary" : "a token", limit - 1);
        }
        vocabulary = std::max(vocabulary, token + 1);
      }
      hash = fingerprint(hash + fingerprint(piece));
    }
  }
};

/// Which tenths of some tokens, or of their records, a data set takes.
struct Share {
  std::shared_ptr<const Tokens> tokens;
  Range tenths;
  std::span<const Range> records;  ///< All of them, or none if the tokens are a text.

  Range of(std::int64_t count) const {
    return {count * tenths.begin / 10, count * tenths.end / 10};
  }
};

/// In a text, `stride_for` gives the windows' distance from the number of tokens.
TokenWindows windows_of(const Share& share, std::int64_t context, Warnings& warnings,
                        const std::function<std::int64_t(std::int64_t)>& stride_for) {
  const Tokens& tokens = *share.tokens;
  if (tokens.has_prompts()) {
    const Range own = share.of(std::ssize(share.records));
    if (own.size() == 0) {
      bad_input(
          "{} has only one record, which is held out for testing; give more, or "
          "TextRequest::test_path",
          tokens.name());
    }
    return windows_of_records(share.tokens, share.records.subspan(own.begin, own.size()), context,
                              warnings);
  }
  const Range own = share.of(tokens.size());
  if (tokens.size() <= context) {
    bad_input(
        "{} has only {} tokens, but one window needs {}; give more text, or a smaller "
        "TextRequest::context",
        tokens.name(), tokens.size(), context + 1);
  }
  if (own.size() <= context) {
    bad_input(
        "{} has only {} tokens, so the tenth that is held out lacks the {} for one window; give "
        "more text, a smaller TextRequest::context, or TextRequest::test_path",
        tokens.name(), tokens.size(), context + 1);
  }
  return {share.tokens, own, context, stride_for(own.size())};
}

/// Records are padded to one length, which need be no more than the longest has.
std::int64_t context_for(const Share& share, std::int64_t most) {
  if (share.records.empty()) return most;
  return std::min(most, std::ranges::max(share.records, {}, &Range::size).size() - 1);
}

TextData text_data(const TextRequest& request, Corpus corpus, Purpose purpose) {
  Scan scan;
  std::vector<std::vector<Range>> records;
  for (const auto& part : corpus.parts) {
    scan.add(*part, request.vocabulary);
    records.push_back(part->has_prompts() ? records_in(*part) : std::vector<Range>());
  }
  const bool trains = purpose == Purpose::training;
  const bool holds_out = trains && corpus.parts.size() == 1;
  const Share first{corpus.parts.front(), {0, holds_out ? 9 : 10}, records.front()};
  const Share last{corpus.parts.back(), {holds_out ? 9 : 0, 10}, records.back()};
  const std::int64_t context = context_for(
      last, trains ? request.context
                   : std::clamp<std::int64_t>(last.tokens->size() - 1, 1, request.context));
  // A test runs after every epoch, and a tenth of a large corpus would take hours.
  const TokenWindows test = windows_of(last, context, corpus.warnings, [&](std::int64_t tokens) {
    return context * (trains ? (tokens / 250'000) + 1 : 1);
  });
  TokenWindows train = trains ? windows_of(first, context_for(first, request.context),
                                           corpus.warnings, [](std::int64_t) { return 1; })
                              : test;
  return {
      request.vocabulary.value_or(corpus.tokenizer ? corpus.tokenizer->size() : scan.vocabulary),
      std::move(corpus.tokenizer),
      std::move(train),
      test,
      std::move(corpus.warnings),
      std::move(scan.hash)};
}

}  // namespace

TextData read_text(const TextRequest& request) {
  return text_data(request, read_corpus(request, Purpose::training), Purpose::training);
}

TextData read_test_text(const TextRequest& request) {
  return text_data(request, read_corpus(request, Purpose::scoring), Purpose::scoring);
}

TextData read_text(const Group& group, const TextRequest& request, std::source_location where) {
  return text_data(request, read_corpus(group, request, Purpose::training, where),
                   Purpose::training);
}

TextData read_test_text(const Group& group, const TextRequest& request,
                        std::source_location where) {
  return text_data(request, read_corpus(group, request, Purpose::scoring, where), Purpose::scoring);
}

}  // namespace lockstep
