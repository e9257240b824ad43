#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "trainers/data/notes.h"

namespace lockstep::detail {

/// A comma or a point in a number is read as a decimal mark. This checks that the file bears that
/// out.
class DecimalMarks {
 public:
  void see(std::string_view number, std::int64_t row);

  /// Throws, or warns, if a mark may separate thousands.
  void check(const std::string& file, char separator, Notes& notes) const;

 private:
  std::string point_;  ///< The first example of each.
  std::string comma_;
  bool is_proven_ = false;  ///< By a number such as 1.5 or 0,125.
};

}  // namespace lockstep::detail
