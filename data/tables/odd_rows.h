// Rows of a table that are not samples.
#pragma once

#include "data/tables/table_file.h"

namespace lockstep::detail {

/// Says that the rows with these numbers, if any, were left out as being `what`.
void warn_of_rows(const std::string& file, const RowList& numbers, std::string_view what,
                  Warnings& warnings);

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
  bool is_all_numbers_;
  RowList found_;
};

/// Leaves out rows of totals, subtotals and means, below or above what they sum up. Their numbers
/// must bear that out. A label such as "Total" helps, but may be in any language, or missing.
void drop_totals(Table& table, Warnings& warnings);

}  // namespace lockstep::detail
