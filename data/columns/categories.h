// The distinct values of a column, as labels or as categories.
#pragma once

#include <map>
#include <unordered_map>

#include "base/text.h"
#include "data/columns/table.h"

namespace lockstep::detail {

/// In order, each in its commonest spelling. Nothing if there are more than `most`.
std::optional<std::vector<std::string>> distinct_values(const Column& column, const RowList& rows,
                                                        std::size_t most);

/// Finds a column's cells among such values.
class CategoryIndex {
 public:
  CategoryIndex(const std::vector<std::string>& values, const Column& column);

  /// -1 if it is none of them. A mark such as "NA" that is not one of them counts as empty.
  std::int64_t find(std::int64_t row);

 private:
  const Column& column_;
  std::map<Identity, std::int64_t> by_identity_;
  std::map<std::string, std::int64_t> twins_;
  std::unordered_map<std::uint64_t, std::int64_t> by_bits_;
};

/// Whether it is empty, or a mark such as "NA".
bool may_be_missing_category(std::string_view cell);

/// Warns of what was probably not meant as one of the column's `values`: a typo, a mark for a
/// missing value, a date.
void warn_of_odd_categories(const Table& table, const Column& column,
                            const std::vector<std::string>& values, const RowList& rows,
                            Warnings& warnings);

}  // namespace lockstep::detail
