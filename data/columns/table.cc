#include "data/columns/table.h"

#include <numeric>

#include <lockstep/tensor/random.h>

#include "base/encoding.h"
#include "base/errors.h"

namespace lockstep::detail {

void Column::add_number(double value, std::string_view spelling) {
  cells_.push_back(value + 0.0);  // No negative zero.
  if (spelling.empty() || spellings_.size() >= 200) return;
  const std::string& first = spellings_.try_emplace(value, spelling).first->second;
  if (first != spelling && merged_.empty()) merged_ = quote(first) + " and " + quote(spelling);
}

void Column::add_word(std::string_view bytes) {
  constexpr std::uint64_t quiet_nan = std::uint64_t{0x7FF8} << 48;
  const auto [entry, is_new] = index_of_word_.try_emplace(std::string(bytes), words_.size());
  if (is_new) words_.push_back({std::string(trim(as_utf8(bytes)))});
  ++words_[entry->second].count;
  cells_.push_back(std::bit_cast<double>(quiet_nan | entry->second));
}

std::string Column::spelling(std::int64_t row) const {
  if (!is_number(row)) return word(row).text;
  const auto known = spellings_.find(number(row));
  const bool is_plain = known != spellings_.end() && known->second.find("e+") == std::string::npos;
  return is_plain ? known->second : fmt::format("{}", number(row));
}

Column Column::only(const RowList& rows) const {
  Column some(name);
  some.merged_ = merged_;
  some.spellings_ = spellings_;
  for (const std::int64_t row : rows)
    is_number(row) ? some.add_number(number(row)) : some.add_word(word(row).text);
  return some;
}

void Table::refuse_cell(std::int64_t row, const Column& column, std::string_view problem) const {
  bad_input("{}, row {}{} {}", name, row_numbers[row],
            column.name.empty() && columns.size() == 1 ? "" : ", column " + quote(column.name),
            problem);
}

RowList all_rows(std::int64_t count) {
  RowList rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

RowList hold_out(RowList& rows, std::uint64_t seed, const std::string& file) {
  if (rows.size() < 2) bad_input("{} has too few usable rows to hold some out for testing", file);
  RowList order(rows.size());
  RandomStream{seed, RandomUse::data}.permute(order);
  const std::int64_t tenth = std::max<std::int64_t>(std::ssize(rows) / 10, 1);
  RowList kept;
  RowList held;
  for (std::size_t i = 0; i < rows.size(); ++i) (order[i] < tenth ? held : kept).push_back(rows[i]);
  rows = std::move(kept);
  return held;
}

}  // namespace lockstep::detail
