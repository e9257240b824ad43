#include "trainers/data/decimal_marks.h"

#include <algorithm>

#include "comm/errors.h"
#include "trainers/data/cells.h"
#include "trainers/data/encoding.h"

namespace lockstep::detail {

void DecimalMarks::see(std::string_view number, std::int64_t row) {
  const auto mark = std::ranges::find_if(number, [](char c) { return c == '.' || c == ','; });
  if (mark == number.end()) return;
  std::string& example = *mark == '.' ? point_ : comma_;
  if (example.empty()) example = fmt::format("{} in row {}", quote(number), row);
  is_proven_ = is_proven_ || !may_be_thousands(number);
}

void DecimalMarks::check(const std::string& file, char separator, Notes& notes) const {
  if (!comma_.empty() && !point_.empty()) {
    bad_input(
        "{} has numbers with a comma, such as {}, and with a point, such as {}. Save it with one "
        "decimal mark and no thousands separators",
        file, comma_, point_);
  }
  if (is_proven_ || (comma_.empty() && point_.empty())) return;
  // Semicolons separate cells where the comma marks decimals, and the point thousands.
  const bool comma_is_usual = separator == ';';
  if (comma_.empty() == comma_is_usual) {
    bad_input(
        "{} has {}, whose {} may mark decimals or thousands. Save it with {} and no thousands "
        "separators",
        file, comma_ + point_, comma_is_usual ? "point" : "comma",
        comma_is_usual ? "decimal commas" : "decimal points");
  }
  if (comma_is_usual)
    notes.push_back(
        fmt::format("{}: {} is read with a decimal comma, and not as thousands", file, comma_));
}

}  // namespace lockstep::detail
