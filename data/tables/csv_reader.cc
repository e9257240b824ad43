#include "data/tables/csv_reader.h"

#include <csv.h>

#include <algorithm>

#include "base/encoding.h"

namespace lockstep::detail {

CsvReader::CsvReader(char separator, OnRow on_row)
    : parser_(std::make_unique<csv_parser>()),
      is_aligned_(separator == any_blanks),
      on_row_(std::move(on_row)) {
  csv_init(parser_.get(), CSV_REPALL_NL | CSV_STRICT | CSV_STRICT_FINI);
  csv_set_delim(parser_.get(), is_aligned_ ? ' ' : separator);
  csv_set_blk_size(parser_.get(), 1 << 16);
}

CsvReader::~CsvReader() { csv_free(parser_.get()); }

// In slices, so that no row grows far past the limit.
bool CsvReader::feed(std::string_view text) {
  constexpr std::size_t slice_bytes = 1 << 16;
  for (std::size_t at = 0; at < text.size(); at += slice_bytes) {
    std::string slice(text.substr(at, slice_bytes));
    if (is_aligned_) std::ranges::replace(slice, '\t', ' ');
    if (!parse(slice) || is_too_long()) return false;
  }
  return true;
}

bool CsvReader::parse(std::string_view text) {
  const auto advance = [&](std::size_t length) {
    text.remove_prefix(csv_parse(parser_.get(), text.data(), length, add_cell, end_row, this));
  };
  // A stray quote is text, as in 5". But in a quoted cell of several lines it means that an earlier
  // one was never closed, and has swallowed rows.
  for (advance(text.size()); !text.empty(); advance(text.size())) {
    if (csv_error(parser_.get()) != CSV_EPARSE || cell_spans_lines()) return false;
    const auto strict = static_cast<unsigned char>(csv_get_opts(parser_.get()));
    csv_set_opts(parser_.get(), CSV_REPALL_NL);
    advance(1);
    csv_set_opts(parser_.get(), strict);
  }
  return true;
}

bool CsvReader::is_too_long() const {
  return parser_->entry_pos + text_.size() + cell_ends_.size() > longest_row;
}

bool CsvReader::cell_spans_lines() const {
  return std::ranges::count(std::span(parser_->entry_buf, parser_->entry_pos), '\n') > 0;
}

std::string CsvReader::problem() const {
  if (!is_too_long()) return "does not end: a quote is left open, or the file is cut short";
  return "is longer than the limit of " + std::to_string(longest_row >> 20) + " MiB" +
         (cell_spans_lines() ? ", perhaps because a quote is left open" : "");
}

bool CsvReader::finish() { return csv_fini(parser_.get(), add_cell, end_row, this) == 0; }

void CsvReader::add_cell(void* text, std::size_t length, void* self) {
  auto& reader = *static_cast<CsvReader*>(self);
  if (length > 0) reader.text_.append(static_cast<const char*>(text), length);
  if (length > 0 || !reader.is_aligned_) reader.cell_ends_.push_back(reader.text_.size());
  reader.row_has_cells_ = true;
}

void CsvReader::end_row(int ending, void* self) {
  auto& reader = *static_cast<CsvReader*>(self);
  const bool completes_crlf =
      ending == '\n' && reader.last_ending_ == '\r' && !reader.row_has_cells_;
  reader.last_ending_ = ending;
  reader.row_has_cells_ = false;
  if (completes_crlf) return;
  reader.cells_.clear();
  for (std::size_t begin = 0; const std::size_t end : reader.cell_ends_) {
    reader.cells_.push_back(trim(std::string_view(reader.text_).substr(begin, end - begin)));
    begin = end;
  }
  ++reader.rows_;
  if (!reader.cells_.empty()) reader.on_row_(reader.rows_, reader.cells_);
  reader.text_.clear();
  reader.cell_ends_.clear();
}

}  // namespace lockstep::detail
