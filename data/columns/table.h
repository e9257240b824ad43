// A table as it was read, before anything is decided about its columns.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "data/columns/cells.h"

namespace lockstep::detail {

/// Positions in a table or an array, ascending.
using RowList = std::vector<std::int64_t>;

/// Each cell is a number or a word, in eight bytes: a word is a NaN that holds its index.
class Column {
 public:
  explicit Column(std::string heading) : name(std::move(heading)) {}

  void add_number(double value, std::string_view spelling = {});
  void add_word(std::string_view bytes);

  std::int64_t size() const { return std::ssize(cells_); }
  bool is_number(std::int64_t row) const { return !std::isnan(cells_[row]); }
  double number(std::int64_t row) const { return cells_[row]; }
  bool is_empty(std::int64_t row) const { return !is_number(row) && word(row).text.empty(); }

  struct Word {
    std::string text;
    std::int64_t count = 0;
  };
  const std::vector<Word>& words() const { return words_; }
  const Word& word(std::int64_t row) const {
    return words_[std::bit_cast<std::uint64_t>(cells_[row]) & 0xFFFFFFFF];
  }

  /// The same for two cells that were spelled alike, or are one number.
  std::uint64_t bits(std::int64_t row) const { return std::bit_cast<std::uint64_t>(cells_[row]); }
  Identity identity(std::int64_t row) const {
    return is_number(row) ? Identity(number(row)) : Identity(word(row).text);
  }
  std::string spelling(std::int64_t row) const;

  /// Two spellings of one number, such as "'1.1' and '1.10'", or else nothing.
  const std::string& merged_spellings() const { return merged_; }

  /// As if it had never had the other rows.
  Column only(const RowList& rows) const;

  std::string name;

 private:
  std::string merged_;
  std::vector<double> cells_;
  std::vector<Word> words_;
  std::unordered_map<std::string, std::uint32_t> index_of_word_;
  std::unordered_map<double, std::string>
      spellings_;  ///< Of the first numbers, which may be labels.
};

struct Table {
  std::string name;
  std::vector<Column> columns;
  std::vector<std::int64_t> row_numbers;  ///< As a spreadsheet shows them.
  std::vector<std::int64_t> blanks;  ///< For each row of empty cells, how many rows came before it.
  bool has_header = false;
  char separator = ',';

  std::int64_t size() const { return std::ssize(row_numbers); }

  /// Throws "<name>, row 12, column 'age' <problem>".
  [[noreturn]] void refuse_cell(std::int64_t row, const Column& column,
                                std::string_view problem) const;
};

RowList all_rows(std::int64_t count);

/// Moves a seeded tenth of `rows` into the result.
RowList hold_out(RowList& rows, std::uint64_t seed, const std::string& file);

}  // namespace lockstep::detail
