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
        if (piece[i] < 0 || piece[i] >= limit) {
          bad_input("{}, but {} is from 0 to {}", tokens.describe(first + i),
                    of_model ? "the model's vocabulary" : "a token", limit - 1);
        }
        vocabulary = std::max(vocabulary, piece[i] + 1);
      }
      hash = fingerprint(hash + fingerprint(piece));
    }
  }
};

TextData text_data(const TextRequest& request, Corpus corpus, const Range& train, const Range& test,
                   std::int64_t context, std::int64_t test_stride) {
  Scan scan;
  for (const auto& part : corpus.parts) scan.add(*part, request.vocabulary);
  for (const auto& part : corpus.parts) {
    if (part->size() > context) continue;
    bad_input(
        "{} has only {} tokens, but one window needs {}; give more text, or a smaller "
        "TextRequest::context",
        part->name(), part->size(), context + 1);
  }
  if (test.size() <= context) {
    bad_input(
        "{} has only {} tokens, so the tenth that is held out lacks the {} for one window; give "
        "more text, a smaller TextRequest::context, or TextRequest::test_path",
        corpus.parts.front()->name(), corpus.parts.front()->size(), context + 1);
  }
  return {
      request.vocabulary.value_or(corpus.tokenizer ? corpus.tokenizer->size() : scan.vocabulary),
      std::move(corpus.tokenizer),
      {corpus.parts.front(), train, context, 1},
      {corpus.parts.back(), test, context, test_stride},
      std::move(corpus.warnings),
      std::move(scan.hash)};
}

TextData for_training(const TextRequest& request, Corpus corpus) {
  const bool holds_out = corpus.parts.size() == 1;
  const std::int64_t first_size = corpus.parts.front()->size();
  const std::int64_t cut = holds_out ? first_size * 9 / 10 : first_size;
  const Range test{holds_out ? cut : 0, corpus.parts.back()->size()};
  // The test runs after every epoch, and a tenth of a large corpus would take hours.
  const std::int64_t every = (test.size() / 250'000) + 1;
  return text_data(request, std::move(corpus), {0, cut}, test, request.context,
                   every * request.context);
}

TextData for_scoring(const TextRequest& request, Corpus corpus) {
  const Range all{0, corpus.parts.front()->size()};
  const std::int64_t context = std::clamp<std::int64_t>(all.size() - 1, 1, request.context);
  return text_data(request, std::move(corpus), all, all, context, context);
}

}  // namespace

TokenWindows::TokenWindows(std::shared_ptr<const Tokens> tokens, const Range& range,
                           std::int64_t context, std::int64_t stride)
    : tokens_(std::move(tokens)), range_(range), context_(context), stride_(stride) {}

void TokenWindows::fetch(std::span<const std::int64_t> indices, const View& inputs,
                         const View& targets) const {
  thread_local std::vector<std::int64_t> window;
  window.resize(context_ + 1);
  for (std::int64_t row = 0; row < std::ssize(indices); ++row) {
    if (indices[row] < 0 || indices[row] >= size())
      bad_argument("window {} is not among the {} that there are", indices[row], size());
    tokens_->read(range_.begin + (indices[row] * stride_), window);
    copy(ConstView::of(window).slice(0, 0, context_), inputs.select(0, row));
    copy(ConstView::of(window).slice(0, 1, context_ + 1), targets.select(0, row));
  }
}

TextData read_text(const TextRequest& request) {
  return for_training(request, read_corpus(request, Purpose::training));
}

TextData read_test_text(const TextRequest& request) {
  return for_scoring(request, read_corpus(request, Purpose::scoring));
}

TextData read_text(const Group& group, const TextRequest& request, std::source_location where) {
  return for_training(request, read_corpus(group, request, Purpose::training, where));
}

TextData read_test_text(const Group& group, const TextRequest& request,
                        std::source_location where) {
  return for_scoring(request, read_corpus(group, request, Purpose::scoring, where));
}

}  // namespace lockstep
