#include "data/tables/odd_rows.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "base/encoding.h"
#include "base/errors.h"

namespace lockstep::detail {
namespace {

/// Such as "row 7", or "rows 7, 12, 17 and 40 more".
std::string name_rows(const RowList& numbers) {
  const std::size_t shown = std::min<std::size_t>(numbers.size(), 5);
  return fmt::format(
      "{} {}{}", numbers.size() == 1 ? "row" : "rows",
      fmt::join(std::span(numbers).first(shown), ", "),
      shown < numbers.size() ? fmt::format(" and {} more", numbers.size() - shown) : "");
}

/// In any case, and without the mark that NumPy puts before a header.
std::string header_key(std::string_view cell) {
  if (cell == "#" || cell.starts_with("# ")) cell.remove_prefix(1);
  return fold_case(as_utf8(trim(cell)));
}

/// The numbers of some rows in one column.
struct Tally {
  void add(double value) {
    sum += value;
    largest = std::max(largest, std::abs(value));
    ++count;
    if (value != 0) ++terms;
  }

  double sum = 0;
  double largest = 0;
  std::int64_t count = 0;
  std::int64_t terms = 0;
};

/// A spreadsheet saves numbers as it shows them, so a sum may be a little off.
bool is_about(double value, double exact, double tolerance) {
  return std::abs(value - exact) <= tolerance * std::abs(exact);
}

/// Whether each number of `row` is the sum of its column's tally or, as for a rate, its mean. So
/// that chance cannot explain it, six terms must have gone into sums that dwarf each of their
/// terms.
bool sums_up(const Table& table, std::int64_t row, const std::vector<Tally>& tallies) {
  std::int64_t terms = 0;
  for (std::size_t i = 0; i < tallies.size(); ++i) {
    const Tally& tally = tallies[i];
    if (!table.columns[i].is_number(row) || tally.count == 0) continue;
    const double value = table.columns[i].number(row);
    if (is_about(value, tally.sum, 1e-3)) {
      if (std::abs(value) > 2.1 * tally.largest) terms += tally.terms;
    } else if (!is_about(value, tally.sum / static_cast<double>(tally.count), 0.1)) {
      return false;
    }
  }
  return terms >= 6;
}

/// Adds the rows that sum up all before them in `order`, or all since the last such row.
void find_totals(const Table& table, const RowList& order, std::set<std::int64_t>& totals) {
  std::vector<Tally> all(table.columns.size());
  std::vector<Tally> section = all;
  for (const std::int64_t row : order) {
    if (totals.contains(row) || sums_up(table, row, section) || sums_up(table, row, all)) {
      totals.insert(row);
      std::ranges::fill(section, Tally());
      continue;
    }
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!table.columns[i].is_number(row)) continue;
      all[i].add(table.columns[i].number(row));
      section[i].add(table.columns[i].number(row));
    }
  }
}

}  // namespace

RepeatedHeaders::RepeatedHeaders(const TableLayout& layout, std::string file)
    : file_(std::move(file)) {
  // A header of nothing but numbers, such as "0,1,2", could come again as a sample.
  const auto is_number = [](const std::string& name) { return read_number(name).has_value(); };
  if (!layout.has_header || std::ranges::all_of(layout.names, is_number)) return;
  for (const std::string& name : layout.names) {
    if (std::string key = header_key(name); !key.empty()) names_.push_back(std::move(key));
  }
  sorted_names_ = names_;
  std::ranges::sort(sorted_names_);
}

bool RepeatedHeaders::take(std::int64_t number, std::span<const std::string_view> cells) {
  std::vector<std::string> keys;
  for (const std::string_view cell : cells) {
    std::string key = header_key(cell);
    if (key.empty()) continue;
    if (!std::ranges::binary_search(sorted_names_, key)) return false;
    keys.push_back(std::move(key));
  }
  if (keys.empty() || !std::ranges::is_permutation(keys, names_)) return false;
  if (keys != names_) {
    bad_input(
        "{}, row {} is the header again, with the columns in another order. Give all parts of the "
        "file one order",
        file_, number);
  }
  found_.push_back(number);
  return true;
}

void RepeatedHeaders::report(Warnings& warnings) const {
  if (found_.empty()) return;
  warnings.push_back(fmt::format("{}: left out {}, which {} the header", file_, name_rows(found_),
                                 found_.size() == 1 ? "repeats" : "repeat"));
}

void drop_totals(Table& table, Warnings& warnings) {
  std::set<std::int64_t> totals;
  RowList rows = all_rows(table.size());
  find_totals(table, rows, totals);
  find_totals(table, {rows.rbegin(), rows.rend()}, totals);
  if (totals.empty()) return;
  RowList numbers;
  for (const std::int64_t row : totals) numbers.push_back(table.row_numbers[row]);
  warnings.push_back(fmt::format("{}: left out {}, which {} the totals of other rows", table.name,
                                 name_rows(numbers), numbers.size() == 1 ? "holds" : "hold"));
  std::erase_if(rows, [&](std::int64_t row) { return totals.contains(row); });
  for (Column& column : table.columns) column = column.only(rows);
  std::erase_if(table.row_numbers,
                [&](std::int64_t number) { return std::ranges::binary_search(numbers, number); });
}

}  // namespace lockstep::detail
