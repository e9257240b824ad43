#pragma once

#include <filesystem>

#include "base/text.h"
#include "data/columns/table.h"

namespace lockstep::detail {

/// How a table was saved.
struct TableLayout {
  char separator = ',';
  std::vector<std::string> names;  ///< One for each column. Empty if there is no row at all.
  bool has_header = false;
  std::int64_t first_row = 0;       ///< Of the data.
  std::vector<std::string> titles;  ///< Rows above the table.
};

/// What a caller already knows about the first row.
struct HeaderHint {
  std::optional<bool> has_header;
  std::vector<std::string> known_names;  ///< A row with one of these is a header.
};

/// Judges by the `head` of the text, which may be `all` of it.
TableLayout guess_layout(std::string_view head, bool all, const HeaderHint& hint);

inline constexpr std::size_t most_columns = 100'000;

/// Reads text whose cells are separated by commas, semicolons, tabs, bars or spaces.
Table read_table(const std::filesystem::path& path, const HeaderHint& hint, Warnings& warnings);

}  // namespace lockstep::detail
