#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct csv_parser;

namespace lockstep::detail {

/// Whether a row is only separators, or `""`.
inline bool is_blank(std::span<const std::string_view> cells) {
  return std::ranges::all_of(cells, &std::string_view::empty);
}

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
  using OnRow = std::function<void(std::int64_t number, std::span<const std::string_view> cells)>;

  CsvReader(char separator, OnRow on_row);
  ~CsvReader();

  /// Both return false if the row at `next_row()` cannot be read. `problem` then says why.
  bool feed(std::string_view text);
  bool finish();
  std::string problem() const;

  std::int64_t next_row() const { return rows_ + 1; }

 private:
  // libcsv's callbacks. What `on_row_` throws passes through libcsv, which holds nothing but
  // `parser_`.
  static void add_cell(void* text, std::size_t length, void* self);
  static void end_row(int ending, void* self);
  bool parse(std::string_view text);
  bool is_too_long() const;
  bool cell_spans_lines() const;

  std::unique_ptr<csv_parser> parser_;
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
