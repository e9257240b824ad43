// Cutting tokens into the samples that a model learns from.
#include <algorithm>

#include <lockstep/tensor/ops.h>

#include "data/text/corpus.h"

namespace lockstep {
namespace {

using namespace detail;

/// How many windows there are to each one that is used. A test runs after every epoch, and a tenth
/// of a large corpus would take hours.
std::int64_t thinning_for(Use use, std::int64_t tokens) {
  return use == Use::testing ? (tokens / 250'000) + 1 : 1;
}

/// The windows that teach each token of the completions once, for the records in `own`. A record
/// that is too long for one window gets several, and a warning.
TokenWindows windows_of_records(const std::shared_ptr<const Tokens>& tokens, const Range& own,
                                std::int64_t context, Use use, Warnings& warnings) {
  if (own.size() == 0) {
    bad_input(
        "{} has only one record, which is held out for testing; give more, or "
        "TextRequest::test_path",
        tokens->name());
  }
  // Records are padded to one length, which need be no more than the longest has.
  const std::vector<Range>& records = tokens->records();
  context = std::min(context, std::ranges::max(records, {}, &Range::size).size() - 1);
  std::vector<Range> windows;
  std::int64_t too_long = 0;
  std::int64_t longest = 0;
  for (const Range& record : std::span(records).subspan(own.begin, own.size())) {
    const auto first = std::ssize(windows);
    // From the end, so that the last window is full and holds as much of the prompt as it can.
    for (std::int64_t end = record.end, last = 0; end > record.begin + 1; end -= context) {
      tokens->read(end - 1, {&last, 1});
      if (last >= 0) windows.push_back({std::max(record.begin, end - context - 1), end});
    }
    std::reverse(windows.begin() + first, windows.end());
    too_long += record.size() > context + 1 ? 1 : 0;
    longest = std::max(longest, record.size() - 1);
  }
  if (too_long > 0) {
    warnings.push_back(fmt::format(
        "{} of {} records in {} do not fit the context of {} tokens, so their completions do not "
        "see the start of the prompt. The longest needs a TextRequest::context of {}",
        too_long, own.size(), tokens->name(), context, longest));
  }
  const std::int64_t every =
      std::min(thinning_for(use, std::ssize(windows) * context), std::ssize(windows));
  const Range range{windows.front().begin, windows.back().end};
  const std::int64_t runs = std::ssize(windows) / every;
  // Each run of windows gives one from another place, since records of several kinds may take
  // turns.
  for (std::int64_t run = 0; run < runs; ++run)
    windows[run] = windows[(run * every) + (run % every)];
  windows.resize(runs);
  return {tokens, range, context, 1, windows};
}

}  // namespace

TokenWindows::TokenWindows(std::shared_ptr<const Tokens> tokens, const Range& range,
                           std::int64_t context, std::int64_t stride,
                           const std::vector<Range>& windows)
    : tokens_(std::move(tokens)), range_(range), context_(context), stride_(stride) {
  if (!windows.empty()) windows_ = std::make_shared<const std::vector<Range>>(windows);
}

void TokenWindows::fetch(std::span<const std::int64_t> indices, const View& inputs,
                         const View& targets) const {
  thread_local std::vector<std::int64_t> window;
  for (std::int64_t row = 0; row < std::ssize(indices); ++row) {
    if (indices[row] < 0 || indices[row] >= size())
      bad_argument("window {} is not among the {} that there are", indices[row], size());
    const std::int64_t first = range_.begin + (indices[row] * stride_);
    const Range place = windows_ ? (*windows_)[indices[row]] : Range{first, first + context_ + 1};
    window.assign(context_ + 1, ~0);  // Padding looks like a prompt of the token 0.
    tokens_->read(place.begin, std::span(window).first(place.size()));
    copy(ConstView::of(window).slice(0, 1, context_ + 1), targets.select(0, row));
    for (std::int64_t i = 0; i <= context_ && windows_; ++i) {
      if (window[i] >= 0) continue;
      window[i] = ~window[i];
      if (i > 0) targets.at<std::int64_t>({row, i - 1}) = ignored;
    }
    copy(ConstView::of(window).slice(0, 0, context_), inputs.select(0, row));
  }
}

TokenWindows detail::windows_of(const std::shared_ptr<const Tokens>& tokens, const Range& tenths,
                                std::int64_t context, Use use, Warnings& warnings) {
  const std::vector<Range>& records = tokens->records();
  const std::int64_t count = records.empty() ? tokens->size() : std::ssize(records);
  const Range own{count * tenths.begin / 10, count * tenths.end / 10};
  if (!records.empty()) return windows_of_records(tokens, own, context, use, warnings);
  if (use == Use::scoring) context = std::clamp<std::int64_t>(count - 1, 1, context);
  if (count <= context) {
    bad_input(
        "{} has only {} tokens, but one window needs {}; give more text, or a smaller "
        "TextRequest::context",
        tokens->name(), count, context + 1);
  }
  if (own.size() <= context) {
    bad_input(
        "{} has only {} tokens, so the tenth that is held out lacks the {} for one window; give "
        "more text, a smaller TextRequest::context, or TextRequest::test_path",
        tokens->name(), count, context + 1);
  }
  return {tokens, own, context, use == Use::training ? 1 : context * thinning_for(use, own.size())};
}

}  // namespace lockstep
