// Pieces of a page that needs no script and no other file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A user's text, made safe for an element or a quoted attribute.
std::string escape(std::string_view text);

/// One of ten that tell apart well, on light and dark.
std::string_view colour(std::size_t index);

/// Each name beside the colour of its index.
std::string legend(const std::vector<std::pair<std::string, std::size_t>>& entries);

/// Figures that stand out, each under its name.
std::string figure_list(const std::vector<std::pair<std::string, std::string>>& figures);

/// The first row and the first column are headings. All cells are text.
std::string table(const std::vector<std::vector<std::string>>& rows);

std::string section(std::string_view title, std::string_view explanation, std::string_view html);
std::string page(std::string_view title, std::string_view html);

struct Series {
  enum class Style : std::uint8_t { faint_line, line, dots };

  std::string name;
  Style style;
  std::vector<std::pair<double, double>> points;
};

/// With its axes and legend. A long series is thinned by averaging.
std::string chart(const std::string& x_name, const std::vector<Series>& series);

}  // namespace lockstep::detail
