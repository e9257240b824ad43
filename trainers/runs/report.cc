#include "trainers/runs/report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include <lockstep/tensor/ops.h>

#include "trainers/evaluation.h"
#include "trainers/runs/html/html.h"

namespace lockstep::detail {
namespace {

using Style = Series::Style;

/// How many test samples have each pair of true and predicted class.
using Confusion = std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t>;

std::string headline(const RunResult& result) {
  std::vector<std::pair<std::string, std::string>> shown;
  const auto add = [&](const char* key, const char* name, fmt::format_string<double> form,
                       double factor) {
    if (result.figures.contains(key))
      shown.emplace_back(name, fmt::format(form, factor * result.figures.at(key)));
  };
  add("test_accuracy", "test accuracy", "{:.2f}%", 100);
  add("baseline_accuracy", "if always the commonest class", "{:.2f}%", 100);
  add("test_rmse", "test rmse", "{:.5g}", 1);
  add("baseline_rmse", "if always the mean", "{:.5g}", 1);
  add("test_loss", "test loss", "{:.4f}", 1);
  add("train_loss", "train loss", "{:.4f}", 1);
  shown.emplace_back("steps", std::to_string(result.progress.steps));
  shown.emplace_back("digest", result.digest);
  return figure_list(shown);
}

std::string curves(const Report& run) {
  const auto series = [&](const std::string& key, Style style) {
    Series one{key, style};
    std::ranges::replace(one.name, '_', ' ');
    for (const Metric& metric : run.history) {
      if (metric.values.contains(key)) one.points.emplace_back(metric.step, metric.values.at(key));
    }
    return one;
  };
  std::vector losses{series("batch_loss", Style::faint_line), series("train_loss", Style::line),
                     series("test_loss", Style::line), series("validation_loss", Style::line)};
  std::erase_if(losses, [](const Series& one) { return one.points.empty(); });
  std::string html = chart("step", losses);
  for (const char* key : {"test_accuracy", "test_rmse", "learning_rate", "gradient_norm"}) {
    if (const Series one = series(key, Style::line); !one.points.empty())
      html += chart("step", {one});
  }
  return R"(<div class="row">)" + html + "</div>";
}

Confusion confusion_of(const Report& run) {
  Confusion counts;
  for_each_output(run.model, *run.test, [&](const Tensor& outputs, const Tensor& targets) {
    const Tensor guesses = argmax(outputs, 1);
    for (std::int64_t i = 0; i < guesses.elements(); ++i)
      ++counts[{targets.at<std::int64_t>({i}), guesses.at<std::int64_t>({i})}];
  });
  return counts;
}

std::string confusion_matrix(Confusion counts, const std::vector<std::string>& labels) {
  std::string html = "<table><tr><th>true \\ predicted</th>";
  for (const std::string& label : labels) html += "<th>" + escape(label) + "</th>";
  for (std::int64_t truth = 0; truth < std::ssize(labels); ++truth) {
    std::int64_t all = 0;
    for (std::int64_t guess = 0; guess < std::ssize(labels); ++guess) all += counts[{truth, guess}];
    html += "</tr>\n<tr><th>" + escape(labels[truth]) + "</th>";
    for (std::int64_t guess = 0; guess < std::ssize(labels); ++guess) {
      const std::int64_t count = counts[{truth, guess}];
      const double share =
          count == 0 ? 0 : std::sqrt(static_cast<double>(count) / static_cast<double>(all));
      html += fmt::format(R"(<td style="background:{}{:02x}">{}</td>)",
                          colour(truth == guess ? 0 : 4), std::lround(160 * share), count);
    }
  }
  return html + "</tr></table>";
}

std::string commonest_mistakes(const Confusion& counts, const std::vector<std::string>& labels) {
  std::multimap<std::int64_t, Confusion::key_type, std::greater<>> mistakes;
  for (const auto& [pair, count] : counts) {
    if (pair.first != pair.second) mistakes.emplace(count, pair);
  }
  std::vector<std::vector<std::string>> rows{{"true", "predicted", "samples"}};
  for (const auto& [count, pair] : mistakes) {
    if (rows.size() <= 25)
      rows.push_back({labels[pair.first], labels[pair.second], std::to_string(count)});
  }
  return table(rows);
}

std::string predictions_against_truth(const Report& run, const Preprocessing& how) {
  Series dots{"predicted " + how.target, Style::dots};
  const std::int64_t stride = (run.test->size() * how.outputs / 1000) + 1;
  std::int64_t seen = 0;
  for_each_output(run.model, *run.test, [&](const Tensor& outputs, const Tensor& targets) {
    for (std::int64_t i = 0; i < outputs.elements(); ++i) {
      const Preprocessing::Scaling& scaling = how.target_scalings[i % how.outputs];
      if (seen++ % stride == 0)
        dots.points.emplace_back(scaling.undo(targets.data()[i]), scaling.undo(outputs.data()[i]));
    }
  });
  const auto [low, high] = std::ranges::minmax(dots.points);
  const Series exact{
      "exact", Style::faint_line, {{low.first, low.first}, {high.first, high.first}}};
  return R"(<div class="row">)" + chart("true " + how.target, {dots, exact}) + "</div>";
}

std::string test_section(const Report& run) {
  if (run.test == nullptr || !run.preprocessing) return "";
  const Preprocessing& how = *run.preprocessing;
  // A model of one's own may give its outputs another meaning than the preprocessing does.
  bool fits = false;
  score_blocks(run.model, *run.test, {0, 1}, {}, [&](const ScoredBlock& block) {
    fits = block.outputs.shape() == Shape{block.targets.shape()[0], how.outputs};
  });
  if (!fits) return "";
  const std::vector<std::string>& labels = how.labels;
  if (labels.empty())
    return section("Predictions", "For up to 1,000 test samples.",
                   predictions_against_truth(run, how));
  if (labels.size() <= 30)
    return section("Confusion matrix", "Of the saved model, on the test samples.",
                   confusion_matrix(confusion_of(run), labels));
  return section("Commonest mistakes",
                 "Among the test samples. There are too many classes for a matrix.",
                 commonest_mistakes(confusion_of(run), labels));
}

std::string settings_table(const RunDescription& description) {
  std::vector<std::vector<std::string>> rows{{"setting", "value"}};
  for (const auto& [name, value] : description.settings) rows.push_back({name, value});
  if (!description.command.empty()) rows.push_back({"command", description.command});
  return R"(<div class="words">)" + table(rows) + "</div>";
}

}  // namespace

std::string to_html(const Report& run) {
  std::string html = headline(run.result);
  for (const std::string& line : run.description.summary) html += "<p>" + escape(line) + "</p>\n";
  for (const std::string& line : run.description.warnings)
    html += R"(<p class="warning">Warning: )" + escape(line) + "</p>\n";
  html += section(
      "Learning",
      "The train loss is each epoch's mean. The gradient's norm is from before any clipping.",
      curves(run));
  html += test_section(run);
  if (run.description.sample_text) {
    html += section("Sample", "Text that the saved model wrote by itself.",
                    "<pre>" + escape(run.description.sample_text()) + "</pre>");
  }
  html += timing_sections(run.recordings);
  html += section("Settings", "All that decides the result, and the command that ended the run.",
                  settings_table(run.description));
  return page(run.name, html);
}

}  // namespace lockstep::detail
