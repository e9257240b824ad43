#include <algorithm>

#include <lockstep/data/detail/text_file.h>
#include <lockstep/data/text.h>
#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/text.h"
#include "data/text/tokens.h"

namespace lockstep {
namespace {

using namespace detail;
namespace fs = std::filesystem;

/// A folder stands for its file of that `name`.
std::string file_at(const std::string& path, const char* name) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  if (fs::exists(fs::path(path) / name, ignored)) return fs::path(path) / name;
  bad_input("{} is a folder with no {}; name a text, or a .bin or .npy file of tokens", path, name);
}

/// The files' tokens, and what is known of them all.
struct Corpus {
  Corpus(const TextRequest& request, const std::vector<std::string>& paths)
      : tokenizer(request.tokenizer) {
    if (request.context < 1) bad_argument("a context cannot have {} tokens", request.context);
    std::vector<std::string> texts;
    for (const std::string& path : paths) {
      TextFile file = holds_tokens(path) ? TextFile() : read_text_file(path);
      texts.push_back(std::move(file.text));
      warnings.insert(warnings.end(), file.warnings.begin(), file.warnings.end());
    }
    if (!request.vocabulary && !tokenizer && std::ranges::none_of(paths, holds_tokens))
      tokenizer = Tokenizer::of_characters({texts.begin(), texts.end()});
    for (std::size_t i = 0; i < paths.size(); ++i) {
      files.push_back(std::make_shared<const Tokens>(tokens_of(paths[i], texts[i])));
      scan(*files.back(), request.vocabulary);
    }
    vocabulary = request.vocabulary.value_or(tokenizer ? tokenizer->size() : vocabulary);
  }

  Tokens tokens_of(const std::string& path, const std::string& text) const {
    if (holds_tokens(path)) return Tokens(path);
    if (tokenizer) return {path, tokenizer->encode(text, path)};
    bad_input(
        "{} is text, but the model is one of token numbers and has no tokenizer.json; give it a "
        ".bin or .npy file",
        path);
  }

  /// Reads every token once, so that a bad one is found before the run and not hours into it.
  void scan(const Tokens& tokens, std::optional<std::int64_t> of_model) {
    const std::int64_t limit = of_model.value_or(std::numeric_limits<std::int32_t>::max());
    std::vector<std::int64_t> piece;
    for (std::int64_t first = 0; first < tokens.size(); first += std::ssize(piece)) {
      piece.resize(std::min<std::int64_t>(tokens.size() - first, 1 << 16));
      tokens.read(first, piece);
      for (std::int64_t i = 0; i < std::ssize(piece); ++i) {
        if (piece[i] < 0 || piece[i] >= limit) {
          bad_input("{} has the token {} at position {}, but {} is from 0 to {}", tokens.name(),
                    piece[i], first + i, of_model ? "the model's vocabulary" : "a token",
                    limit - 1);
        }
        vocabulary = std::max(vocabulary, piece[i] + 1);
      }
      hash = fingerprint(hash + fingerprint(piece));
    }
  }

  std::optional<Tokenizer> tokenizer;
  std::vector<std::shared_ptr<const Tokens>> files;
  std::int64_t vocabulary = 0;
  Warnings warnings;
  std::string hash;
};

TextData text_data(Corpus corpus, const Range& train, const Range& test, std::int64_t context,
                   std::int64_t test_stride) {
  for (const auto& file : corpus.files) {
    if (file->size() > context) continue;
    bad_input(
        "{} has only {} tokens, but one window needs {}; give more text, or a smaller --context",
        file->name(), file->size(), context + 1);
  }
  if (test.size() <= context) {
    bad_input(
        "{} has only {} tokens, so the tenth that is held out lacks the {} for one window; give "
        "more text, a smaller --context, or --test-data",
        corpus.files.front()->name(), corpus.files.front()->size(), context + 1);
  }
  return {corpus.vocabulary,
          std::move(corpus.tokenizer),
          {corpus.files.front(), train, context, 1},
          {corpus.files.back(), test, context, test_stride},
          std::move(corpus.warnings),
          std::move(corpus.hash)};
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
  std::vector paths{file_at(request.path, "train.bin")};
  std::error_code ignored;
  if (request.test_path || fs::exists(fs::path(request.path) / "val.bin", ignored))
    paths.push_back(file_at(request.test_path.value_or(request.path), "val.bin"));
  Corpus corpus(request, paths);
  const std::int64_t first_size = corpus.files.front()->size();
  const std::int64_t cut = paths.size() == 1 ? first_size * 9 / 10 : first_size;
  const Range test{paths.size() == 1 ? cut : 0, corpus.files.back()->size()};
  // The test runs after every epoch, and a tenth of a large corpus would take hours.
  const std::int64_t every = (test.size() / 250'000) + 1;
  return text_data(std::move(corpus), {0, cut}, test, request.context, every * request.context);
}

TextData read_test_text(const TextRequest& request) {
  Corpus corpus(request, {file_at(request.path, "val.bin")});
  const Range all{0, corpus.files.front()->size()};
  const std::int64_t context = std::clamp<std::int64_t>(all.size() - 1, 1, request.context);
  return text_data(std::move(corpus), all, all, context, context);
}

}  // namespace lockstep
