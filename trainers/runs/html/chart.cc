
#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/format.h>

#include "trainers/runs/html/html.h"

namespace lockstep::detail {
namespace {

using Points = std::vector<std::pair<double, double>>;

/// From values to pixels, with ticks at round numbers.
class Axis {
 public:
  Axis(double from_pixel, double to_pixel) : from_(from_pixel), to_(to_pixel) {}

  void include(double value) {
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }

  std::vector<double> settle() {
    if (low_ > high_) low_ = high_ = 0;
    const double span =
        std::max({high_ - low_, std::abs(high_) * 1e-4, high_ == low_ ? 1e-2 : 1e-300});
    double step = std::pow(10, std::floor(std::log10(span / 5)));
    step *= span / step > 25 ? 10 : span / step > 12 ? 5 : span / step > 6 ? 2 : 1;
    const double first = std::floor(low_ / step);
    const int count = std::max(static_cast<int>(std::ceil(high_ / step) - first), 1);
    std::vector<double> ticks(count + 1);
    for (int i = 0; i <= count; ++i) ticks[i] = ((first + i) * step) + 0.0;
    low_ = ticks.front();
    high_ = ticks.back();
    return ticks;
  }

  double operator()(double value) const {
    return from_ + ((value - low_) / (high_ - low_) * (to_ - from_));
  }

 private:
  double from_;
  double to_;
  double low_ = std::numeric_limits<double>::max();
  double high_ = std::numeric_limits<double>::lowest();
};

/// Without an exponent, as long as that fits beside the axis.
std::string label_of(double tick) {
  std::string plain = fmt::format("{:.6f}", tick);
  plain.erase(plain.find_last_not_of('0') + 1);
  if (plain.ends_with('.')) plain.pop_back();
  const bool is_exact = std::abs(std::stod(plain) - tick) <= 1e-9 * std::abs(tick);
  return is_exact && plain.size() <= 8 ? plain : fmt::format("{:g}", tick);
}

Points thinned(const Points& points) {
  const std::size_t run = (points.size() / 500) + 1;
  Points means;
  for (std::size_t first = 0; first < points.size(); first += run) {
    const std::size_t count = std::min(run, points.size() - first);
    auto& [x, y] = means.emplace_back();
    for (std::size_t i = first; i < first + count; ++i) {
      x += points[i].first / static_cast<double>(count);
      y += points[i].second / static_cast<double>(count);
    }
  }
  return means;
}

std::string draw(const Points& points, Series::Style style, std::string_view ink, const Axis& x,
                 const Axis& y) {
  const bool has_dots =
      style == Series::Style::dots || (style == Series::Style::line && points.size() <= 40);
  std::string path;
  std::string dots;
  for (const auto& [across, up] : points) {
    path += fmt::format("{:.1f},{:.1f} ", x(across), y(up));
    if (has_dots)
      dots += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>{:.6g}, {:.5g}</title></circle>)",
          x(across), y(up), across, up);
  }
  if (style == Series::Style::dots)
    return fmt::format(R"(<g fill="{}" opacity=".5">{}</g>)", ink, dots);
  return fmt::format(
      R"(<polyline points="{0}" fill="none" stroke="{1}" stroke-width="1.8" opacity="{2}"/><g fill="{1}">{3}</g>)",
      path, ink, style == Series::Style::faint_line ? 0.45 : 1.0, dots);
}

}  // namespace

std::string chart(const std::string& x_name, const std::vector<Series>& series) {
  Axis x(60, 460);
  Axis y(240, 10);
  std::vector<Points> shown;
  for (const Series& one : series) {
    for (const auto& [across, up] :
         shown.emplace_back(one.style == Series::Style::dots ? one.points : thinned(one.points))) {
      x.include(across);
      y.include(up);
    }
  }
  std::string svg =
      fmt::format(R"(<text x="260" y="276" text-anchor="middle">{}</text>)", escape(x_name));
  for (const double tick : x.settle())
    svg += fmt::format(R"(<text x="{:.1f}" y="258" text-anchor="middle">{}</text>)", x(tick),
                       label_of(tick));
  for (const double tick : y.settle()) {
    svg += fmt::format(
        R"(<line x1="60" x2="460" y1="{0:.1f}" y2="{0:.1f}"/><text x="54" y="{0:.1f}" dy="4" text-anchor="end">{1}</text>)",
        y(tick), label_of(tick));
  }
  std::vector<std::pair<std::string, std::size_t>> names;
  for (std::size_t i = 0; i < series.size(); ++i) {
    svg += draw(shown[i], series[i].style, colour(i), x, y);
    names.emplace_back(series[i].name, i);
  }
  return fmt::format(R"(<div>{}<svg viewBox="0 0 484 284" role="img">{}</svg></div>)",
                     legend(names), svg);
}

}  // namespace lockstep::detail
