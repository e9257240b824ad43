// Cutting tokens into the samples that a model learns from.
#include <algorithm>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "data/text/corpus.h"

namespace lockstep {

using namespace detail;

TokenWindows::TokenWindows(std::shared_ptr<const Tokens> tokens, const Range& range,
                           std::int64_t context, std::int64_t stride)
    : tokens_(std::move(tokens)), range_(range), context_(context), stride_(stride) {}

TokenWindows::TokenWindows(std::shared_ptr<const Tokens> tokens, std::vector<Range> windows,
                           std::int64_t context)
    : tokens_(std::move(tokens)),
      range_(windows.empty() ? Range() : Range{windows.front().begin, windows.back().end}),
      context_(context),
      windows_(std::make_shared<const std::vector<Range>>(std::move(windows))) {}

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

std::vector<Range> detail::records_in(const Tokens& tokens) {
  std::vector<Range> records;
  for (std::int64_t i = 0, token = 0, before = 0; i < tokens.size(); ++i, before = token) {
    tokens.read(i, {&token, 1});
    if (token < 0 && before >= 0) records.push_back({i, i});
    ++records.back().end;
  }
  return records;
}

TokenWindows detail::windows_of_records(const std::shared_ptr<const Tokens>& tokens,
                                        std::span<const Range> records, std::int64_t context,
                                        Warnings& warnings) {
  std::vector<Range> windows;
  std::int64_t too_long = 0;
  std::int64_t longest = 0;
  for (const Range& record : records) {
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
        too_long, records.size(), tokens->name(), context, longest));
  }
  return {tokens, std::move(windows), context};
}

}  // namespace lockstep
