#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::report {

struct Series {
  enum class Style : std::uint8_t { faint_line, line, dots };

  std::string name;
  Style style;
  std::vector<std::pair<double, double>> points;
};

/// With its axes and legend. A long series is thinned by averaging.
std::string chart(const std::string& x_name, const std::vector<Series>& series);

}  // namespace lockstep::report
