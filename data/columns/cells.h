// What the text of one cell means.
#pragma once

#include <compare>

#include "base/text.h"

namespace lockstep::detail {

/// Whether its comma or point could as well separate thousands, as in "1,234".
bool may_be_thousands(std::string_view number);

/// Such as "NA" or "?", among numbers.
bool means_missing(std::string_view cell);

/// The few of those, such as "NA", that are seldom meant as a word either.
bool marks_missing_word(std::string_view cell);

/// Such as "$12", "5%" or "1,234.5": meant as a number, but not read as one.
bool is_formatted_number(std::string_view cell);

/// A label or category, apart from how it is spelled. Numbers come first, in order.
struct Identity {
  explicit Identity(double value) : number(value) {}
  explicit Identity(std::string_view spelling);

  std::string word;  ///< Empty for a number.
  double number = 0;

  auto operator<=>(const Identity&) const = default;
};

}  // namespace lockstep::detail
