#include "trainers/runs/html/html.h"

#include <array>

#include <fmt/format.h>

#include "base/encoding.h"

namespace lockstep::detail {
namespace {

constexpr std::string_view style_sheet = R"(
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 0; }
p { margin: .2rem 0 .7rem; opacity: .75; overflow-wrap: anywhere; }
section > div { overflow-x: auto; }
.row { display: flex; flex-wrap: wrap; gap: 1rem; }
.row > div { flex: 1 1 22rem; max-width: 34rem; }
svg { width: 100%; display: block; font-size: 12px; }
svg.wide { min-width: 40rem; }
svg text { fill: currentColor; }
svg line { stroke: #8884; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-top: .5rem; }
th, td { padding: .2rem .45rem; font-size: .9rem; text-align: right; border-bottom: 1px solid #8883; }
th:first-child { text-align: left; }
td { white-space: nowrap; }
.words th, .words td { text-align: left; vertical-align: top; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; }
.words th { white-space: nowrap; }
.words td { white-space: pre-wrap; overflow-wrap: anywhere; }
.warning { opacity: 1; border-left: 3px solid #e8862e; padding-left: .6rem; }
dl { display: flex; flex-wrap: wrap; gap: .6rem; }
dl div { padding: .5rem .8rem; border-radius: .4rem; background: #8882; }
dt { font-size: .8rem; opacity: .75; }
dd { margin: 0; font-size: 1.25rem; font-variant-numeric: tabular-nums; }
.legend span { margin-right: 1rem; white-space: nowrap; display: inline-block; font-size: .9rem; }
.legend i { display: inline-block; width: .75em; height: .75em; margin-right: .35em; }
)";

}  // namespace

std::string escape(std::string_view text) {
  std::string safe;
  for (const char c : as_utf8(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{:d};", c) : std::string(1, c);
  }
  return safe;
}

std::string_view colour(std::size_t index) {
  constexpr std::array colours{"#3b78c2", "#e8862e", "#4aa564", "#a06cc4", "#d9534f",
                               "#d4b12f", "#9a9a9a", "#3cb4b4", "#e377a9", "#8c6244"};
  return colours.at(index % colours.size());
}

std::string legend(const std::vector<std::pair<std::string, std::size_t>>& entries) {
  std::string html = R"(<div class="legend">)";
  for (const auto& [name, index] : entries)
    html +=
        fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", colour(index), escape(name));
  return html + "</div>";
}

std::string figure_list(const std::vector<std::pair<std::string, std::string>>& figures) {
  std::string html = "<dl>";
  for (const auto& [name, value] : figures)
    html += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", escape(name), escape(value));
  return html + "</dl>\n";
}

std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::string html = "<table>";
  for (const std::vector<std::string>& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row) {
      html += fmt::format("<{0}>{1}</{0}>",
                          &row == rows.data() || &cell == row.data() ? "th" : "td", escape(cell));
    }
    html += "</tr>\n";
  }
  return html + "</table>";
}

std::string section(std::string_view title, std::string_view explanation, std::string_view html) {
  return fmt::format("<section><h2>{}</h2><p>{}</p><div>{}</div></section>\n", escape(title),
                     escape(explanation), html);
}

std::string page(std::string_view title, std::string_view html) {
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1>
{2}</body></html>
)",
                     escape(title), style_sheet, html);
}

}  // namespace lockstep::detail
