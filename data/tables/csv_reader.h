#pragma once

#include <csv.h>

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "base/encoding.h"

namespace lockstep::detail {

using Cells = std::span<const std::string_view>;

/// Whether a row is only separators, or `""`.
inline bool is_blank(Cells cells) { return std::ranges::all_of(cells, &std::string_view::empty); }

/// As a separator: any run of spaces and tabs, as between aligned columns.
inline constexpr char any_blanks = '\0';

/// Whether a row that starts with this cell starts as NumPy's comments do.
inline bool is_comment(std::string_view first_cell, char separator) {
  return first_cell.starts_with("# ") ||
         (first_cell == "#" && (separator == ' ' || separator == any_blanks));
}

/// Cuts text into rows of trimmed cells, with libcsv. Empty lines are left out.
class CsvReader {
 public:
  static constexpr std::size_t longest_row = std::size_t{16} << 20;

  /// `number` counts from 1, as a spreadsheet does.
  using OnRow = std::function<void(std::int64_t number, Cells cells)>;

  CsvReader(char separator, OnRow on_row)
      : is_aligned_(separator == any_blanks), on_row_(std::move(on_row)) {
    csv_init(&parser_, CSV_REPALL_NL | CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&parser_, is_aligned_ ? ' ' : separator);
    csv_set_blk_size(&parser_, 1 << 16);
  }
  CsvReader(const CsvReader&) = delete;
  ~CsvReader() { csv_free(&parser_); }

  /// Both return false if the row at `next_row()` cannot be read. `problem` then says why.
  bool feed(std::string_view text) {
    constexpr std::size_t slice_bytes = 1 << 16;  // So that no row grows far past the limit.
    for (std::size_t at = 0; at < text.size(); at += slice_bytes) {
      std::string slice(text.substr(at, slice_bytes));
      if (is_aligned_) std::ranges::replace(slice, '\t', ' ');
      if (!parse(slice) || is_too_long()) return false;
    }
    return true;
  }
  bool finish() { return csv_fini(&parser_, add_cell, end_row, this) == 0; }

  std::string problem() const {
    if (!is_too_long()) return "does not end: a quote is left open, or the file is cut short";
    return "is longer than the limit of " + std::to_string(longest_row >> 20) + " MiB" +
           (cell_spans_lines() ? ", perhaps because a quote is left open" : "");
  }

  std::int64_t next_row() const { return rows_ + 1; }

 private:
  // libcsv's callbacks. What `on_row_` throws passes through libcsv, which holds nothing but
  // `parser_`.
  static void add_cell(void* text, std::size_t length, void* self) {
    auto& reader = *static_cast<CsvReader*>(self);
    if (length > 0) reader.text_.append(static_cast<const char*>(text), length);
    if (length > 0 || !reader.is_aligned_) reader.cell_ends_.push_back(reader.text_.size());
    reader.row_has_cells_ = true;
  }

  static void end_row(int ending, void* self) {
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

  bool parse(std::string_view text) {
    const auto advance = [&](std::size_t length) {
      text.remove_prefix(csv_parse(&parser_, text.data(), length, add_cell, end_row, this));
    };
    // A stray quote is text, as in 5". But in a quoted cell of several lines it means that an
    // earlier one was never closed, and has swallowed rows.
    for (advance(text.size()); !text.empty(); advance(text.size())) {
      if (csv_error(&parser_) != CSV_EPARSE || cell_spans_lines()) return false;
      const auto strict = static_cast<unsigned char>(csv_get_opts(&parser_));
      csv_set_opts(&parser_, CSV_REPALL_NL);
      advance(1);
      csv_set_opts(&parser_, strict);
    }
    return true;
  }

  bool is_too_long() const {
    return parser_.entry_pos + text_.size() + cell_ends_.size() > longest_row;
  }

  bool cell_spans_lines() const {
    return std::ranges::count(std::span(parser_.entry_buf, parser_.entry_pos), '\n') > 0;
  }

  csv_parser parser_{};
  bool is_aligned_;
  OnRow on_row_;
  std::string text_;                    ///< Of the row so far.
  std::vector<std::size_t> cell_ends_;  ///< In `text_`.
  std::vector<std::string_view> cells_;
  bool row_has_cells_ = false;
  int last_ending_ = 0;
  std::int64_t rows_ = 0;
};

}  // namespace lockstep::detail
