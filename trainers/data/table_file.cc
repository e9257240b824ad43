#include "trainers/data/table_file.h"

#include <algorithm>
#include <set>
#include <utility>

#include "comm/errors.h"
#include "trainers/data/csv_reader.h"
#include "trainers/data/decimal_marks.h"
#include "trainers/data/encoding.h"
#include "trainers/data/input_file.h"

namespace lockstep::detail {
namespace {

constexpr std::size_t piece_bytes = std::size_t{4} << 20;

/// A file's text, with wide characters turned into UTF-8.
class TextFile {
 public:
  explicit TextFile(const std::filesystem::path& path) : file_(path) {}

  /// Empty at the end.
  std::string next() {
    std::string bytes = file_.read_string(piece_bytes);
    is_at_end_ = bytes.size() < piece_bytes;
    const bool is_first = std::exchange(is_at_start_, false);
    if (const char* encoding = is_first ? wide_encoding_of(bytes) : nullptr)
      decoder_.emplace(encoding);
    if (decoder_) {
      std::optional<std::string> text = decoder_->decode(bytes);
      if (!text || (is_at_end_ && decoder_->is_in_mid_character()))
        file_.refuse("is damaged or cut short: its Unicode does not decode");
      bytes = std::move(*text);
    }
    while (is_first && bytes.starts_with("\uFEFF")) bytes.erase(0, 3);
    if (bytes.find('\0') != std::string::npos) {
      file_.refuse("is not text, nor a NumPy or IDX file. Save it as CSV or .npz");
    }
    return bytes;
  }

  bool is_at_end() const { return is_at_end_; }

 private:
  InputFile file_;
  std::optional<Decoder> decoder_;
  bool is_at_start_ = true;
  bool is_at_end_ = false;
};

void add_row(Table& table, std::int64_t number, std::span<const std::string_view> cells,
             DecimalMarks& marks) {
  const std::size_t width = table.columns.size();
  while (cells.size() > width && cells.back().empty()) cells = cells.first(cells.size() - 1);
  const auto unnamed_at_end = static_cast<std::size_t>(
      std::ranges::find_if(table.columns.rbegin(), table.columns.rend(),
                           [](const Column& c) { return !c.name.empty(); }) -
      table.columns.rbegin());
  if (cells.size() > width || cells.size() + unnamed_at_end < width) {
    bad_input("{}, row {} has {} {}, but the table has {} columns; it starts with {}. {}",
              table.name, number, cells.size(), cells.size() == 1 ? "cell" : "cells", width,
              quote(as_utf8(cells.front())),
              cells.size() > width ? "Put quotes around text that holds the separator"
                                   : "Remove notes from the file, and check that it is whole");
  }
  for (std::size_t column = 0; column < width; ++column) {
    const std::string_view cell = column < cells.size() ? cells[column] : "";
    if (const std::optional<double> value = read_number(cell)) {
      table.columns[column].add_number(*value, cell);
      marks.see(cell, number);
    } else {
      table.columns[column].add_word(cell);
    }
  }
  table.row_numbers.push_back(number);
}

/// A separator at the end of each row makes a column with no name and nothing in it.
void drop_blank_columns(Table& table) {
  std::erase_if(table.columns, [&](const Column& column) {
    const bool is_last = &column == &table.columns.back();
    return (column.name.empty() || (!table.has_header && is_last)) && column.is_empty(0) &&
           column.word(0).count == table.size();
  });
}

void check_names_differ(const Table& table) {
  std::set<std::string> names;
  for (const Column& column : table.columns) {
    if (!names.insert(fold_case(column.name)).second) {
      bad_input("{} has two columns called {}; rename one, or pass --header no if that row is data",
                table.name, quote(column.name));
    }
  }
}

}  // namespace

Table read_table(const std::filesystem::path& path, const HeaderHint& hint, Notes& notes) {
  TextFile file(path);
  std::string text = file.next();
  const TableLayout layout = guess_layout(text, file.is_at_end(), hint);
  Table table{.name = path.string(), .has_header = layout.has_header};
  if (layout.names.size() > most_columns)
    bad_input("{} has over {} columns; save it as .npz", table.name, most_columns);
  if (layout.names.empty() && !trim(text).empty())
    bad_input("{} has no whole row at its start; is a quote left open?", table.name);
  for (const std::string& name : layout.names) table.columns.emplace_back(name);
  if (!layout.titles.empty()) {
    notes.push_back(fmt::format("{}: skipped {} {} above the table, starting with {}", table.name,
                                layout.titles.size(), layout.titles.size() == 1 ? "row" : "rows",
                                quote(layout.titles.front())));
  }

  DecimalMarks marks;
  CsvReader reader(layout.separator, [&](std::int64_t number,
                                         std::span<const std::string_view> cells) {
    if (number < layout.first_row) return;
    is_blank(cells) ? table.blanks.push_back(table.size()) : add_row(table, number, cells, marks);
  });
  const auto check_ends = [&](bool ends) {
    if (!ends)
      bad_input("{}, row {} does not end: a quote is left open, or the file is cut short",
                table.name, reader.next_row());
  };
  std::uint64_t word_bytes = 0;
  for (; !text.empty(); text = file.next()) {
    check_ends(reader.feed(text));
    word_bytes += text.size() / 2;  // A guess, for cells that are kept as text.
    if ((table.size() * (table.columns.size() + 1) * sizeof(double)) + word_bytes >
        most_data_bytes()) {
      bad_input("{} is too large: by row {} it takes a third of this host's memory", table.name,
                reader.next_row());
    }
  }
  check_ends(reader.finish());
  if (table.size() == 0)
    bad_input("{} has no rows of data{}", table.name,
              table.has_header ? "; pass --header no if its one row is data" : "");
  marks.check(table.name, layout.separator, notes);
  std::erase(table.blanks, table.size());
  table.separator = layout.separator;
  drop_blank_columns(table);
  check_names_differ(table);
  return table;
}

}  // namespace lockstep::detail
