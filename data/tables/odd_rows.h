// Rows of a table that are not samples.
#pragma once

#include "data/tables/table_file.h"

namespace lockstep::detail {

/// Finds the header where it comes again, as in files that were joined end to end.
class RepeatedHeaders {
 public:
  RepeatedHeaders(const TableLayout& layout, std::string file);

  /// Whether this row is the header. Throws if it has the same names in another order.
  bool take(std::int64_t number, std::span<const std::string_view> cells);

  void report(Warnings& warnings) const;

 private:
  std::string file_;
  std::vector<std::string> names_;
  std::vector<std::string> sorted_names_;
  RowList found_;
};

/// Leaves out rows of totals and subtotals, below or above what they sum up. They are found by
/// their numbers, so their label may be in any language, or missing.
void drop_totals(Table& table, Warnings& warnings);

}  // namespace lockstep::detail
