#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

}  // namespace lockstep::detail
