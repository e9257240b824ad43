#include <algorithm>

#include <lockstep/data/text.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/text.h"
#include "data/text/corpus.h"

namespace lockstep {
namespace {

using namespace detail;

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
