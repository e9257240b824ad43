#include "data/columns/categories.h"

#include <algorithm>

#include <fmt/format.h>

namespace lockstep::detail {

std::optional<std::vector<std::string>> distinct_values(const Column& column, const RowList& rows,
                                                        std::size_t most) {
  struct Seen {
    std::int64_t count = 0;
    std::int64_t first_row = 0;
  };
  std::unordered_map<std::uint64_t, Seen> spellings;
  std::map<Identity, Seen> values;
  for (const std::int64_t row : rows) {
    Seen& spelling = spellings.try_emplace(column.bits(row), Seen{0, row}).first->second;
    if (++spelling.count == 1) values.try_emplace(column.identity(row));
    if (values.size() > most) return std::nullopt;
  }
  for (const auto& [bits, spelling] : spellings) {
    Seen& best = values.at(column.identity(spelling.first_row));
    if (std::pair(spelling.count, -spelling.first_row) > std::pair(best.count, -best.first_row))
      best = spelling;
  }
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const auto& [identity, best] : values) names.push_back(column.spelling(best.first_row));
  return names;
}

CategoryIndex::CategoryIndex(const std::vector<std::string>& values, const Column& column)
    : column_(column) {
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    // Older models can have two values that differ only in case. Each then needs its own spelling.
    if (!by_identity_.emplace(Identity(values[i]), i).second) twins_.emplace(values[i], i);
  }
}

std::int64_t CategoryIndex::find(std::int64_t row) {
  const auto [entry, is_new] = by_bits_.try_emplace(column_.bits(row), -1);
  if (!is_new) return entry->second;
  if (const auto twin = twins_.find(column_.spelling(row)); twin != twins_.end())
    return entry->second = twin->second;
  auto found = by_identity_.find(column_.identity(row));
  if (found == by_identity_.end() && may_be_missing_category(column_.spelling(row)))
    found = by_identity_.find(Identity(""));
  return entry->second = found == by_identity_.end() ? -1 : found->second;
}

bool may_be_missing_category(std::string_view cell) {
  return cell.empty() || marks_missing_word(cell);
}

void warn_of_odd_categories(const Table& table, const Column& column,
                            const std::vector<std::string>& values, const RowList& rows,
                            Warnings& warnings) {
  if (values.empty()) return;
  const auto warn = [&](const std::string& oddity) {
    warnings.push_back(fmt::format("{}, column {}: {}", table.name, quote(column.name), oddity));
  };
  if (!column.merged_spellings().empty())
    warn(column.merged_spellings() + " are one number, and so count as one value");
  if (const auto mark = std::ranges::find_if(values, marks_missing_word); mark != values.end())
    warn(quote(*mark) +
         " counts as a value of its own; if it marks missing ones, pass DataRequest::missing = "
         "fill or drop");
  const auto is_amount = [](const std::string& value) {
    return value[0] >= '0' && value[0] <= '9' && !read_number(value);
  };
  if (values.size() > 10 && 2 * std::ranges::count_if(values, is_amount) > std::ssize(values))
    warn(
        fmt::format("its {} values, such as {}, count as unrelated words; save dates and amounts "
                    "as plain numbers",
                    values.size(), quote(values.back())));

  if (rows.size() < 10 * values.size()) return;
  CategoryIndex index(values, column);
  std::vector<std::int64_t> counts(values.size());
  for (const std::int64_t row : rows) ++counts.at(index.find(row));
  const auto lone = std::ranges::find_if(rows, [&](std::int64_t row) {
    return counts.at(index.find(row)) == 1 && !values[index.find(row)].empty();
  });
  if (lone != rows.end())
    warn(fmt::format("only row {} has {}; check its spelling", table.row_numbers[*lone],
                     quote(column.spelling(*lone))));
}

}  // namespace lockstep::detail
