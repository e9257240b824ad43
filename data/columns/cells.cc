#include "data/columns/cells.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/encoding.h"

namespace lockstep::detail {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string_view without_sign(std::string_view number) {
  return number.substr(number.starts_with('-') || number.starts_with('+') ? 1 : 0);
}

/// Removes one of `marks` from the front or the back, and returns whether there was one.
bool strip_one_of(std::initializer_list<std::string_view> marks, bool at_front,
                  std::string_view& text) {
  for (const std::string_view mark : marks) {
    if (at_front ? !text.starts_with(mark) : !text.ends_with(mark)) continue;
    at_front ? text.remove_prefix(mark.size()) : text.remove_suffix(mark.size());
    return true;
  }
  return false;
}

/// Whether it is one to three digits, groups of three, and perhaps decimals.
bool has_groups(std::string_view text) {
  const auto digits = [&] {
    const auto count = std::ranges::find_if_not(text, is_digit) - text.begin();
    text.remove_prefix(count);
    return count;
  };
  if (const auto first = digits(); first < 1 || first > 3) return false;
  int groups = 0;
  while (strip_one_of({",", ".", " ", "'", "\u00A0", "\u202F", "\u2019"}, true, text)) {
    if (digits() != 3) break;
    ++groups;
  }
  return text.empty() && groups > 0;
}

}  // namespace

bool may_be_thousands(std::string_view number) {
  const std::string_view digits = without_sign(number);
  return !digits.starts_with('0') && has_groups(digits) &&
         (digits[digits.size() - 4] == ',' || digits[digits.size() - 4] == '.');
}

bool means_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 10> marks{"",     "na",   "n/a", "#n/a", "nan",
                                                   "null", "none", "?",   "-",    "."};
  return cell.size() <= 4 && std::ranges::count(marks, fold_case(cell)) > 0;
}

bool marks_missing_word(std::string_view cell) {
  return cell == "?" || (cell.size() > 1 && means_missing(cell) && fold_case(cell) != "none");
}

bool is_formatted_number(std::string_view cell) {
  if (cell.starts_with('(') && cell.ends_with(')')) cell = cell.substr(1, cell.size() - 2);
  cell = without_sign(cell);
  const std::initializer_list<std::string_view> units{"$", "%", "\u20AC", "\u00A3", "\u00A5"};
  if (!strip_one_of(units, true, cell)) strip_one_of(units, false, cell);
  cell = without_sign(trim(cell));
  return read_number(cell) || has_groups(cell);
}

Identity::Identity(std::string_view spelling) {
  if (const std::optional<double> value = read_number(spelling)) {
    number = *value;
  } else {
    word = " " + fold_case(spelling);
  }
}

}  // namespace lockstep::detail
